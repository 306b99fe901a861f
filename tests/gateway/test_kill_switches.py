"""Kill switches, and resolving unknown outcomes."""

import asyncio

import pytest

from tests.support.lab import eventually

POLICY = """
tools:
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: look, endpoint: $TOOL/look, permission_level: 1}
agents:
  - {name: bot, level: 5, tools: [pay, look]}
  - {name: 助手, level: 5, tools: [pay, look]}
"""
SWITCHES = [
    ("agents/bot", "stop", "restore", "ERR704"),
    ("tools/pay", "disable", "enable", "ERR713"),
]


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


@pytest.mark.parametrize(("what", "off", "on", "code"), SWITCHES)
async def test_a_switch_lasts_until_it_is_turned_back(lab, gateway, tool, what, off, on, code):
    assert (await gateway.admin("POST", f"/admin/{what}/{off}", role="approver")).code == "ERR771"
    await gateway.admin("POST", f"/admin/{what}/{off}", {"reason": "told by ines@example.com"})
    await gateway.stop()
    gateway = await lab.start()
    assert ((await gateway.call("pay")).code, tool.seen) == (code, [])
    assert '"pay"' not in (await gateway.get("/v1/tools")).text
    listed = (await gateway.admin("GET", f"/admin/{what.partition('/')[0]}")).text
    assert "told by <EMAIL_" in listed
    await gateway.admin("POST", f"/admin/{what}/{on}")
    assert (await gateway.call("pay")).code == "ok"
    actions = await gateway.audit(kind="action", decision="allow")
    assert [(r["action"], r["operator"]) for r in actions] == [(off, "operator"), (on, "operator")]


@pytest.mark.parametrize(("what", "off", "on", "code"), SWITCHES)
async def test_a_switch_stops_the_next_write_on_every_replica(
    shared_lab, tool, what, off, on, code
):
    a, b = await shared_lab.start(POLICY), await shared_lab.start()
    await a.admin("POST", f"/admin/{what}/{off}")
    assert ((await b.call("pay")).code, tool.seen) == (code, [])


async def test_a_stop_reaches_reads_on_every_replica(shared_lab):
    a, b = await shared_lab.start(POLICY), await shared_lab.start()
    await a.admin("POST", "/admin/agents/%E5%8A%A9%E6%89%8B/stop")

    async def stopped():
        return (await b.call("look", agent="助手")).code == "ERR704"

    await eventually(stopped)
    assert (await b.call("look")).code == "ok"
    assert (await a.admin("POST", "/admin/agents/nobody/stop")).code == "ERR772"


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize(("outcome", "sends"), [("happened", 1), ("Did not happen", 2)])
async def test_an_operator_resolves_an_unknown_outcome(gateway, tool, key, outcome, sends):
    tool.answers["/pay"] = tool.drop
    first, retry = [await gateway.call("pay", key=key) for _ in range(2)]
    del tool.answers["/pay"]
    (listed,) = (await gateway.admin("GET", "/admin/calls/unknown")).json["calls"]
    assert (listed["call_id"], listed["tool"]) == (first.id, "pay")
    assert (await gateway.resolve(first.id, "maybe")).code == "ERR721"
    assert (await gateway.resolve(retry.id, outcome)).json["call_id"] == first.id
    assert (await gateway.resolve(first.id, outcome)).code == "ERR773"
    await gateway.call("pay", {"other": 1})
    assert await gateway.codes(2, "pay", key=key) == ["ok", "ok"]
    assert len([seen for seen in tool.seen if seen.json == {}]) == sends
    assert (await gateway.admin("GET", "/admin/calls/unknown")).json["calls"] == []


async def test_a_running_call_cannot_be_resolved_until_its_gateway_dies(lab, tool):
    gateway = await lab.spawn(POLICY)
    tool.answers["/pay"] = tool.hang
    call = asyncio.create_task(gateway.call("pay", key="k"))
    await eventually(lambda: tool.seen)
    call_id = (await gateway.audit(kind="intent"))[0]["call_id"]
    assert (await gateway.resolve(call_id, "did_not_happen")).code == "ERR773"
    assert (await gateway.resolve("0" * 24, "happened")).code == "ERR772"
    await gateway.stop(kill=True)
    await asyncio.gather(call, return_exceptions=True)

    gateway = await lab.start()
    (alert,) = await eventually(lambda: gateway.audit(kind="action", code="ERR734"))
    assert alert["concerns"] == call_id
    assert call_id in (await lab.operate(gateway, "calls", "unknown"))[1]
    assert (await lab.operate(gateway, "calls", "resolve", call_id, "happened"))[0] == 0
    assert ((await gateway.call("pay", key="k")).replayed, len(tool.seen)) == (True, 1)


async def test_the_commands_switch_and_list(embedded_lab):
    lab = embedded_lab
    gateway = await lab.start(POLICY)
    await gateway.call("look")
    assert await lab.operate(gateway, "tools", "disable", "pay") == (0, "pay  disabled by ana")
    await lab.operate(gateway, "agents", "stop", "bot", "--reason", "loops")
    _, listed = await lab.operate(gateway, "agents", "list")
    assert listed.startswith("bot  L5  stopped by ana: loops  100% of its last 1 calls")
