import asyncio
import json
import re
from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.lab import eventually

POLICY = """
tools:
  - name: get_price
    endpoint: $TOOL/get
    permission_level: 1
    input_schema: {sku: string}
    output_schema: {price: float}
  - name: set_price
    endpoint: $TOOL/set
    permission_level: 4
    input_schema: {sku: string, price: float}
    snapshot: {tool: get_price, arguments: {sku: args.sku}}
    rollback: {tool: set_price, arguments: {sku: args.sku, price: snapshot.price}}
  - name: create
    endpoint: $TOOL/create
    permission_level: 4
    rollback: {tool: delete, arguments: {id: result.number}}
  - {name: delete, endpoint: $TOOL/delete, permission_level: 4}
  - {name: email, endpoint: $TOOL/email, permission_level: 4}
agents:
  - {name: bot, level: 5, tools: [set_price, create, email]}
  - {name: other, level: 5, tools: [create]}
"""


@pytest.fixture
def prices(tool):
    prices = {"a": 1}
    tool.answers["/get"] = lambda seen: {"price": prices[seen.json["sku"]], "by": "li@example.com"}
    tool.answers["/set"] = lambda seen: prices.update({seen.json["sku"]: seen.json["price"]})
    return prices


@pytest.fixture
async def gateway(lab, prices):
    return await lab.start(POLICY)


async def set_prices(gateway, *prices):
    return [await gateway.call("set_price", {"sku": "a", "price": p}, task="t") for p in prices]


def statuses(reply):
    return reply.json["status"], [step["status"] for step in reply.json["steps"]]


async def test_a_task_is_undone_newest_first_to_a_chosen_step_and_once(gateway, tool, prices):
    calls = await set_prices(gateway, 2, 3, 4)
    assert statuses(await gateway.roll_back("t", dry_run=True)) == ("planned", ["to_undo"] * 3)
    assert statuses(await gateway.roll_back("t", to=calls[0].id)) == ("complete", ["undone"] * 2)
    assert prices == {"a": 2}
    for reply in await asyncio.gather(*(gateway.roll_back("t") for _ in range(5))):
        assert statuses(reply) == ("complete", ["undone"] * 3)
    assert [seen.json["price"] for seen in tool.at("/set")] == [2, 3, 4, 3, 2, 1]
    undos = [r for r in await gateway.audit(kind="intent") if "undoes" in r]
    assert [(r["undoes"], r["operator"]) for r in undos] == [
        (c.id, "operator") for c in calls[::-1]
    ]


async def test_the_audit_has_the_state_before_and_the_agent_does_not(gateway):
    (reply,) = await set_prices(gateway, 2)
    before = (await gateway.record(reply))["before"]
    assert (before["price"], before["by"][:7], reply.json) == (1, "<EMAIL_", None)


@pytest.mark.parametrize("answer", [404, 500, {"price": "none"}, "drop"])
async def test_without_its_snapshot_a_change_does_not_run(gateway, tool, prices, answer):
    working = tool.answers["/get"]
    failing = tool.status(answer) if isinstance(answer, int) else answer
    tool.answers["/get"] = tool.drop if answer == "drop" else failing
    (reply,) = await set_prices(gateway, 2)
    assert ("has not run" in reply.json["detail"], prices) == (True, {"a": 1})
    tool.answers["/get"] = working
    assert ((await set_prices(gateway, 2))[0].code, prices) == ("ok", {"a": 2})


async def test_a_number_comes_back_as_it_was(gateway, tool):
    old = "123456789012345678.123456789012345678"
    tool.answers["/get"] = lambda _: web.json_response(text=f'{{"price": {old}}}')
    await set_prices(gateway, 2)
    await gateway.roll_back("t")
    assert json.loads(tool.at("/set")[-1].body, parse_float=Decimal)["price"] == Decimal(old)


async def test_what_cannot_be_undone_is_listed_and_what_did_not_happen_is_not(
    gateway, tool, prices
):
    await set_prices(gateway, 2)
    await gateway.call("email", task="t")
    for answer in ({"no": "number"}, tool.status(500), tool.status(409)):
        tool.answers["/create"] = answer
        await gateway.call("create", {"n": len(tool.seen)}, task="t")
    reply = await gateway.roll_back("t")
    assert statuses(reply) == ("partial", ["cannot_undo"] * 3 + ["undone"])
    reasons = [step["reason"] for step in reply.json["steps"]]
    assert ("whether" in reasons[0], "'id'" in reasons[1], "no rollback" in reasons[2]) == (
        True,
    ) * 3
    assert (prices, tool.at("/delete")) == ({"a": 1}, [])


async def test_a_refused_undo_stops_the_rollback_until_it_works_or_is_skipped(
    gateway, tool, prices
):
    await set_prices(gateway, 2)
    first, _ = [await gateway.call("create", {"n": n}, task="t") for n in range(2)]
    tool.answers["/delete"] = tool.status(409)
    assert statuses(await gateway.roll_back("t")) == ("stopped", ["failed", *["not_reached"] * 2])
    del tool.answers["/delete"]
    assert (await gateway.roll_back("t", skip=["nonsense"])).code == "ERR772"
    assert statuses(await gateway.roll_back("t", skip=[first.id]))[1] == [
        "undone",
        "skipped",
        "undone",
    ]
    assert prices == {"a": 1}


@pytest.mark.parametrize(("outcome", "price"), [("happened", 1), ("did_not_happen", 2)])
async def test_an_unknown_change_is_resolved_before_it_is_undone(
    gateway, tool, prices, outcome, price
):
    working, tool.answers["/set"] = tool.answers["/set"], tool.drop
    (unknown,) = await set_prices(gateway, 2)
    tool.answers["/set"], prices["a"] = working, 2
    assert statuses(await gateway.roll_back("t")) == ("stopped", ["failed"])
    await gateway.resolve(unknown.id, outcome)
    assert (statuses(await gateway.roll_back("t"))[0], prices["a"]) == ("complete", price)


@pytest.mark.parametrize(
    ("outcome", "deleted"), [("happened", [3, 2, 1]), ("did_not_happen", [3, 2, 2, 1])]
)
async def test_a_rollback_resumes_after_a_crash(lab, tool, outcome, deleted):
    gateway = await lab.spawn(POLICY)
    for n in range(3):
        await gateway.call("create", {"n": n}, task="t")
    tool.answers["/delete"] = lambda seen: tool.hang(seen) if seen.json["id"] == 2 else {}
    rolling = asyncio.create_task(gateway.roll_back("t"))
    await eventually(lambda: len(tool.at("/delete")) == 2)
    await gateway.stop(kill=True)
    await asyncio.gather(rolling, return_exceptions=True)
    tool.release.set()

    gateway = await lab.start()
    stopped = await gateway.roll_back("t")
    assert statuses(stopped) == ("stopped", ["undone", "failed", "not_reached"])
    await gateway.resolve(stopped.json["steps"][1]["reason"].split()[-1], outcome)
    assert statuses(await gateway.roll_back("t"))[0] == "complete"
    assert [seen.json["id"] for seen in tool.at("/delete")] == deleted


async def test_closing_with_compensation_waits_for_a_change_in_flight(gateway, tool):
    boss = gateway.operator("orchestrator")
    opened = (await gateway.post("/v1/tasks", {"agents": ["bot"]}, token=boss)).json

    async def slow(seen):
        await tool.hang(seen)
        return {"number": 7}

    tool.answers["/create"] = slow
    call = asyncio.create_task(gateway.call("create", token=opened["tokens"]["bot"]))
    await eventually(lambda: tool.seen)
    path = f"/v1/tasks/{opened['task_id']}/close"
    closing = asyncio.create_task(gateway.post(path, {"compensate": True}, token=boss))
    await asyncio.sleep(0.2)
    tool.release.set()
    assert ((await call).code, (await closing).json["compensation"]["status"]) == ("ok", "complete")
    assert [seen.json for seen in tool.at("/delete")] == [{"id": 7}]


async def test_an_agent_cannot_ask_for_an_undo(gateway, tool):
    await gateway.call("create", task="t")
    assert (await gateway.post("/v1/tasks/t/close", {"compensate": True})).code == "ERR771"
    assert (
        await gateway.admin("POST", "/admin/tasks/t/rollback", role="approver")
    ).code == "ERR771"
    assert tool.at("/delete") == []


async def test_agents_that_chose_one_id_have_separate_tasks(gateway, tool):
    for agent in ("bot", "other"):
        await gateway.call("create", task="t", agent=agent)
    await gateway.admin("POST", "/admin/agents/other/stop")
    assert [(await gateway.roll_back(task)).code for task in ("t", "none")] == ["ERR773", "ERR772"]
    assert statuses(await gateway.roll_back("t", agent="other")) == ("complete", ["undone"])
    assert [seen.json for seen in tool.at("/delete")] == [{"id": 2}]


async def test_a_name_from_a_snapshot_or_result_is_masked_in_its_undo(embedded_lab, tool):
    undo = (
        "rollback: {tool: delete, arguments: {a: snapshot.customer_name, b: result.customer_name}}"
    )
    gateway = await embedded_lab.start(re.sub("rollback: {tool: set_price.*", undo, POLICY))
    tool.answers["/get"] = {"price": 1, "customer_name": "Zorblat Quux"}
    tool.answers["/set"] = {"customer_name": "Vexil Ondruq"}
    await set_prices(gateway, 2)
    await gateway.roll_back("t")
    assert tool.at("/delete")[0].json == {"a": "Zorblat Quux", "b": "Vexil Ondruq"}
    assert not re.search("Zorblat|Vexil", str(await gateway.audit()))


async def test_a_retried_change_goes_back_to_before_its_first_try(embedded_lab, tool, prices):
    gateway = await embedded_lab.start(
        POLICY.replace("$TOOL/set", "$TOOL/set\n    idempotent: true")
    )
    working = tool.answers["/set"]
    tool.answers["/set"] = lambda seen: working(seen) or tool.drop(seen)
    assert (await set_prices(gateway, 99))[0].code == "ERR762"
    tool.answers["/set"] = working
    await set_prices(gateway, 99)
    assert (statuses(await gateway.roll_back("t"))[0], prices) == ("complete", {"a": 1})


async def test_a_change_that_was_undone_is_not_replayed_as_done(gateway, tool):
    for key in ("k", None):
        await gateway.call("create", task="t", key=key)
    await gateway.roll_back("t")
    assert (await gateway.call("create", task="t", key="k")).code == "ERR732"
    assert ((await gateway.call("create", task="t")).replayed, len(tool.at("/create"))) == (
        False,
        3,
    )


async def test_a_rollback_never_guesses_which_task_is_meant(gateway, tool):
    await gateway.call("create", token=gateway.token("bot", "shared"))
    await gateway.call("create", task="own")
    assert (await gateway.roll_back("shared", agent="bto")).code == "ERR772"
    assert (await gateway.roll_back("own", shared=True)).code == "ERR772"
    boss = gateway.operator("orchestrator")
    assert (
        await gateway.post("/v1/tasks/own/close", {"compensate": True}, token=boss)
    ).code == "ERR772"
    assert tool.at("/delete") == []


async def test_calls_that_race_for_one_impact_total_take_one_snapshot_each(
    embedded_lab, tool, prices
):
    weighed = "$TOOL/set\n    impact: 1\n    approval_threshold: 1000"
    gateway = await embedded_lab.start(
        POLICY.replace("$TOOL/set", weighed).replace("bot, level: 5", "bot, level: 4")
    )
    await asyncio.gather(*(set_prices(gateway, price) for price in range(30)))
    assert (len(tool.at("/get")), len(tool.at("/set"))) == (30, 30)
