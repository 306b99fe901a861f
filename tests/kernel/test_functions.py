"""Python functions as tools, in an agent and behind the decorator."""

import asyncio
import datetime
import json
import logging

import pytest
from pydantic import BaseModel

import maf
from maf import Agent, ConfigError, GatewayError, ToolContext, ToolError, ToolRequest
from maf.testing import ScriptedModel, replay

POLICY = """
tools:
  - {name: find, runs_in: client, permission_level: 2}
  - {name: send, runs_in: client, permission_level: 2, reveal: {to: email}}
  - {name: refund, runs_in: client, permission_level: 4, timeout_ms: 1000}
  - {name: remote, endpoint: $TOOL/remote, permission_level: 2}
agents:
  - {name: bot, level: 2, tools: [find, send, refund, remote]}
  - {name: free, level: 5, tools: [refund]}
"""
ADDRESS = "mira.holt@example.org"


@pytest.fixture
def policy():
    return POLICY


def last(request):
    return request.messages[-1]["content"]


def last_data(request):
    return json.loads(last(request).split("\n")[1])


async def test_a_closure_gets_its_user_and_real_values_and_the_model_gets_neither(gateway):
    sent, people = [], {"ana": ADDRESS}

    def find(context: ToolContext):
        return {"email": people[context.user]}

    async def send(to: str):
        sent.append(to)

    model = ScriptedModel(
        ToolRequest("find"),
        lambda request: ToolRequest("send", {"to": last_data(request)["email"]}),
        lambda request: str(request.messages),
    )
    result = await (agent := Agent("bot", model, tools=[find, send])).run("Go", user="ana")
    assert (sent, ADDRESS in result.summary, "<EMAIL_" in result.summary) == (
        [ADDRESS],
        False,
        True,
    )
    assert (await replay(agent, result.trace_id), sent) == (None, [ADDRESS])


async def test_a_held_function_runs_once_and_only_after_approval(gateway):
    ran = []

    def refund(amount: int):
        ran.append(amount)
        return "done"

    def agent():
        model = ScriptedModel(ToolRequest("refund", {"amount": 5}), last)
        return Agent("bot", model, tools=[refund])

    held = await agent().run("Refund")
    assert (held.status, (await agent().resume(held.session_id)).status, ran) == (
        *["WAITING_USER"] * 2,
        [],
    )
    await gateway.admin("POST", f"/admin/approvals/{held.waiting_for[0]['approval_id']}/approve")
    results = [await agent().resume(held.session_id) for _ in range(2)]
    assert (["done" in result.summary for result in results], ran) == ([True, True], [5])


async def test_a_write_that_does_not_report_in_time_waits_for_a_person(gateway):
    ran = []

    async def refund():
        ran.append(1)
        await asyncio.sleep(1.3)

    model = ScriptedModel(ToolRequest("refund"), "Done")
    agent = Agent("free", model, tools=[refund], token=gateway.token("free"))
    result = await agent.resume((await agent.run("Go")).session_id)
    assert (result.status, result.waiting_for[0]["code"], ran) == ("WAITING_USER", "ERR734", [1])


async def test_a_write_that_raises_is_not_run_again_and_its_message_stays_private(gateway, caplog):
    ran = []

    def refund():
        ran.append(1)
        raise RuntimeError("a private detail")

    model = ScriptedModel(ToolRequest("refund"), last)
    with caplog.at_level(logging.INFO):
        result = await Agent("free", model, tools=refund, token=gateway.token("free")).run("Go")
    assert ("ERR762" in result.summary, ran) == (True, [1])
    assert ("RuntimeError" in caplog.text, "private" in caplog.text + result.summary) == (
        True,
        False,
    )


class Order(BaseModel):
    number: int
    placed: datetime.date


async def test_arguments_and_results_take_their_declared_types(gateway):
    def find(order: Order, model_config: int = 3, copy: bool = False):
        if order.number < 0:
            raise ToolError(f"{ADDRESS} has no such order")
        return [order, order.placed.weekday(), model_config, copy]

    def calls(*numbers):
        orders = ({"number": number, "placed": "2026-03-20"} for number in numbers)
        return [ToolRequest("find", {"order": order}) for order in orders]

    result = await Agent("bot", ScriptedModel(calls(1, "x", -1), "Done"), tools=find).run("Go")
    good, mistyped, refused = (m["content"] for m in result.messages if m["role"] == "tool")
    assert '[{"number":1,"placed":"2026-03-20"},4,3,false]' in good
    assert ("order.number" in mistyped, "has no such order" in refused) == (True, True)
    assert ADDRESS not in refused


async def test_a_function_that_the_policy_does_not_admit_never_runs(gateway):
    def wipe():
        raise AssertionError

    def remote():
        raise AssertionError

    result = await Agent("bot", ScriptedModel(ToolRequest("wipe")), tools=[wipe]).run("Go")
    assert result.error.code == "ERR711"
    with pytest.raises(ConfigError, match="runs_in: client"):
        await Agent("bot", ScriptedModel(ToolRequest("remote")), tools=[remote]).run("Go")


async def test_a_client_tool_with_no_function_here_is_not_offered(gateway):
    model = ScriptedModel(lambda request: " ".join(t["function"]["name"] for t in request.tools))
    assert (await Agent("bot", model).run("Go")).summary == "remote"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("f = lambda: 0", "needs a name"),
        ("def f(*rest): pass", "'rest'"),
        ("def f(a: 'Missing'): pass", "Missing"),
        ("import socket\ndef f(a: socket.socket): pass", "no JSON Schema"),
    ],
)
def test_a_function_that_cannot_be_a_tool_says_why(source, words):
    exec(source, defined := {})
    with pytest.raises(ConfigError, match=words):
        maf.tool(defined["f"])


async def test_the_decorator_guards_a_function_that_anything_calls(gateway):
    ran = []

    @maf.tool
    async def find():
        return {"email": ADDRESS}

    @maf.tool(name="refund")
    def give_back(amount: int, context: ToolContext):
        ran.append((amount, context.task_id))
        return "done"

    @maf.tool
    async def wipe():
        raise AssertionError

    with maf.acting_as(task_id="t1"):
        assert (await find())["email"].startswith("<EMAIL_")
        held = (await asyncio.to_thread(give_back, 5))["error"]
        await gateway.admin("POST", f"/admin/approvals/{held['approval_id']}/approve")
        assert "error" in await asyncio.to_thread(give_back, 6)
        assert (await asyncio.to_thread(give_back, amount=5), ran) == ("done", [(5, "t1")])
        with pytest.raises(GatewayError, match="ERR711"):
            await wipe()


async def test_a_method_is_a_tool_of_its_own_object(gateway):
    class Shop:
        def __init__(self, stock):
            self.stock = stock

        @maf.tool
        async def find(self, more: int):
            return self.stock + more

        def send(self):
            return self.stock

    model = ScriptedModel([ToolRequest("find", {"more": 1}), ToolRequest("send")], "Done")
    agents = [Agent("bot", model, tools=[shop.find, shop.send]) for shop in (Shop(10), Shop(20))]
    results = [(await agent.run("Go")).messages[2:4] for agent in agents]
    assert [m["content"].split()[2] for two in results for m in two] == ["11", "10", "21", "20"]
    assert await Shop(30).find(2) == 32


async def test_the_printed_policy_loads_and_admits_the_functions(embedded_lab, maf, tmp_path):
    (tmp_path / "app.py").write_text(
        "import maf\nfrom typing import Literal\nfrom pydantic import BaseModel\n"
        "class Line(BaseModel):\n    sku: str\n"
        "print('noise')\n"
        "@maf.tool(level=2)\n"
        "def find(lines: list[Line], how: Literal['a', 'b'] | None = None):\n"
        "    '''查找: an order.'''\n"
        "if __name__ == '__main__':\n    raise SystemExit(9)\n"
    )
    process = await maf.start("policy", tmp_path / "app.py")
    printed = (await process.communicate())[0].decode().replace("noise\n", "")
    gateway = await embedded_lab.start(f"{printed}agents: [{{name: bot, level: 2, tools: find}}]")
    (listed,) = (await gateway.get("/v1/tools")).json["tools"]
    assert (listed["description"], listed["runs_in"]) == ("查找: an order.", "client")
    refused = await gateway.post("/v1/client-tools/find", {"lines": [{"sku": 1}]})
    assert refused.code == "ERR722"
