"""Tools with `runs_in: client`, as a caller in any language sees them."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.support.lab import eventually

POLICY = """
tools:
  - name: look_up
    runs_in: client
    permission_level: 2
    input_schema: {email: optional_string}
    output_schema: {type: object}
    reveal: {email: email}
    max_result_bytes: 2000
  - {name: refund, runs_in: client, permission_level: 4, timeout_ms: 600}
  - {name: remote, endpoint: $TOOL/remote, permission_level: 2}
agents:
  - {name: bot, level: 2, tools: [look_up, refund, remote]}
  - {name: free, level: 5, tools: [look_up, refund]}
  - {name: other, level: 2}
"""
ADDRESS = "mira.holt@example.org"


class Asking:
    def __init__(self, gateway, response, agent):
        self.gateway, self.response, self.agent = gateway, response, agent

    async def event(self):
        name, data = (await self.response.content.readuntil(b"\n\n")).decode().strip().split("\n")
        return name.removeprefix("event: "), json.loads(data.removeprefix("data: "))

    def report(self, outcome, body, to=None, agent=None):
        headers = {"MAF-Result-Token": self.order["result_token"]}
        path = f"/v1/client-results/{outcome}"
        return (to or self.gateway).post(path, body, agent=agent or self.agent, headers=headers)


@asynccontextmanager
async def admitted(gateway, tool, arguments=None, agent="bot", key=None):
    headers = {"Authorization": f"Bearer {gateway.token(agent)}", "MAF-Task-Id": "t"}
    headers |= {"Idempotency-Key": key} if key else {}
    url = f"{gateway.url}/v1/client-tools/{tool}"
    async with gateway.http.post(url, json=arguments or {}, headers=headers) as response:
        asking = Asking(gateway, response, agent)
        name, asking.order = await asking.event()
        assert name == "run"
        yield asking


def ask(gateway, tool, arguments=None, **options):
    return gateway.post(f"/v1/client-tools/{tool}", arguments, **{"task": "t"} | options)


async def test_the_result_is_masked_and_the_function_gets_real_values(lab):
    gateway = await lab.start(POLICY)
    async with admitted(gateway, "look_up") as call:
        await call.report("ok", b'{\n"email":\r\n "%s"}' % ADDRESS.encode())
        name, result = await call.event()
    assert (name, result["email"].startswith("<EMAIL_")) == ("result", True)
    async with admitted(gateway, "look_up", result) as call:
        assert call.order["arguments"] == {"email": ADDRESS}
        await call.report("ok", {})
        await call.event()
    records = await gateway.audit(tool="look_up")
    assert ({r["decision"] for r in records}, ADDRESS in str(records)) == ({"allow"}, False)


@pytest.mark.parametrize(
    ("name", "arguments", "agent", "code"),
    [
        ("look_up", {"email": 5}, "bot", "ERR722"),
        ("look_up", {}, "other", "ERR702"),
        ("invented", {}, "bot", "ERR711"),
        ("remote", {}, "bot", "ERR721"),
    ],
)
async def test_a_refused_call_is_never_told_to_run(embedded_lab, name, arguments, agent, code):
    gateway = await embedded_lab.start(POLICY)
    assert (await ask(gateway, name, arguments, agent=agent)).code == code
    assert embedded_lab.tool.seen == []


async def test_other_apis_neither_list_nor_run_it(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    refused = await gateway.call("look_up")
    assert (refused.code, "/v1/client-tools" in refused.text) == ("ERR721", True)
    accept = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    listed = await gateway.post("/mcp", listing, headers=accept)
    assert ("remote" in listed.text, "look_up" in listed.text) == (True, False)


@pytest.mark.parametrize(
    ("outcome", "body", "words"),
    [
        ("ok", [1], "ERR724"),
        ("ok", b"{broken", "ERR724"),
        ("ok", {"text": "a" * 3000}, "ERR724"),
        ("refused", {"error": f"No user {ADDRESS}"}, "No user <EMAIL_"),
        ("failed", b"null", "ERR76"),
    ],
)
async def test_a_reported_result_is_checked(embedded_lab, outcome, body, words):
    async with admitted(await embedded_lab.start(POLICY), "look_up") as call:
        assert (await call.report(outcome, body)).status == 200
        name, problem = await call.event()
    assert (name, words in json.dumps(problem)) == ("problem", True), problem


async def test_an_approved_write_is_told_to_run_once(lab):
    gateway = await lab.start(POLICY)
    await gateway.decide(await ask(gateway, "refund", {"amount": 5}, key="k"))
    async with admitted(gateway, "refund", {"amount": 5}, key="k") as call:
        await call.report("ok", {"refunded": 5})
        assert await call.event() == ("result", {"refunded": 5})
    again = await ask(gateway, "refund", {"amount": 5}, key="k")
    assert (again.json, again.replayed) == ({"refunded": 5}, True)


@pytest.mark.parametrize("leaves", [True, False])
async def test_a_write_that_never_reports_has_an_unknown_outcome(lab, leaves):
    gateway = await lab.start(POLICY)
    async with admitted(gateway, "refund", agent="free", key="k") as call:
        if not leaves:
            assert (await call.event())[1]["code"] == "ERR734"

    async def in_doubt():
        return (await ask(gateway, "refund", agent="free", key="k")).code == "ERR734"

    await eventually(in_doubt)
    assert (await call.report("ok", {})).code == "ERR773"


async def test_only_the_caller_reports_and_only_once(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    async with admitted(gateway, "look_up") as call:
        assert (await call.report("ok", {"n": 0}, agent="other")).code == "ERR772"
        for token in ("", "名", "AAAA", call.order["result_token"][:-8]):
            forged = {"MAF-Result-Token": token}
            assert (
                await gateway.post("/v1/client-results/ok", {}, headers=forged)
            ).code == "ERR772"
        assert [(await call.report("ok", {"n": n})).status for n in (1, 2)] == [200, 409]
        assert await call.event() == ("result", {"n": 1})


async def test_the_report_may_reach_another_replica(shared_lab):
    first, second = await shared_lab.start(POLICY), await shared_lab.start()
    async with admitted(first, "look_up") as call:
        assert (await call.report("ok", {"n": 1}, to=second)).status == 200
        assert await call.event() == ("result", {"n": 1})


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        (
            "{name: a, runs_in: client, endpoint: 'http://localhost/a', permission_level: 2}",
            "runs_in",
        ),
        ("{name: a, runs_in: cloud, permission_level: 2}", "client"),
        (
            "{name: a, runs_in: client, permission_level: 4}, {name: b, permission_level: 4,"
            " endpoint: 'http://localhost/b', rollback: {tool: a}}",
            "client",
        ),
    ],
)
async def test_policy_that_needs_the_gateway_to_run_it_is_refused(embedded_lab, tools, words):
    embedded_lab.write(f"tools: [{tools}]")
    status, output = await embedded_lab.command("check", embedded_lab.policy)
    assert (status, words in output) == (1, True), output


async def test_check_warns_of_a_model_that_is_not_granted(embedded_lab):
    embedded_lab.write("""
        models: [{name: m, base_url: $TOOL/v1}]
        agents:
          - {name: lacks, level: 2, model: m}
          - {name: has, level: 2, model: m, models: m}
          - {name: direct, level: 2, model: {name: m, base_url: $TOOL/v1}}
    """)
    lines = (await embedded_lab.command("check", embedded_lab.policy))[1].splitlines()
    assert [line for line in lines if "model" in line and "grant" in line and "lacks" in line]
    assert not [line for line in lines if "'has'" in line or "'direct'" in line]
