"""Rate limits, concurrency, budgets, the circuit and prerequisites."""

import asyncio
from collections import Counter

import pytest

from tests.support.lab import eventually

POLICY = """
tools:
  - name: rated
    endpoint: $TOOL/rated
    permission_level: 1
    input_schema: {n: optional_integer}
    rate_limit: {calls_per_minute: 3}
    total_rate_limit: {calls_per_hour: 5}
  - {name: narrow, endpoint: $TOOL/narrow, permission_level: 1, max_concurrency: 1, timeout_ms: 700}
  - name: shaky
    endpoint: $TOOL/shaky
    permission_level: 1
    circuit: {failures: 2, cooldown_s: 1}
  - {name: first, endpoint: $TOOL/first, permission_level: 1}
  - {name: second, endpoint: $TOOL/second, permission_level: 1, requires: [first]}
agents:
  - {name: bot, level: 1, tools: [rated, narrow, shaky, first, second]}
  - {name: peer, level: 1, tools: [rated, first, second], max_calls_per_task: 2}
task: {max_calls: 6}
"""


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


async def test_an_agent_and_a_whole_tool_each_have_a_rate(gateway):
    replies = await asyncio.gather(*(gateway.call("rated", task=f"t{n}") for n in range(30)))
    assert Counter(reply.code for reply in replies) == {"ok": 3, "ERR741": 27}
    refused = next(reply.headers for reply in replies if reply.status == 429)
    assert refused["RateLimit-Policy"] == '"tool";q=3;w=60'
    assert refused["RateLimit"] == f'"tool";r=0;t={refused["Retry-After"]}'
    assert 50 < int(refused["Retry-After"]) <= 60
    assert await gateway.codes(3, "rated", agent="peer") == ["ok", "ok", "ERR741"]


async def test_a_refusal_uses_no_quota(gateway):
    assert set(await gateway.codes(7, "rated", {"n": "x"}, task="t")) == {"ERR722"}
    assert await gateway.codes(7, "rated", task="t") == ["ok"] * 3 + ["ERR741"] * 4
    assert await gateway.codes(4, "first", task="t") == ["ok"] * 3 + ["ERR742"]


async def test_an_agent_has_its_own_budget_in_a_task(gateway):
    assert await gateway.codes(3, "first", agent="peer", task="t") == ["ok", "ok", "ERR742"]


async def test_no_slot_leaks_when_a_call_fails_times_out_or_is_left(gateway, tool):
    for answer, code in (
        (tool.status(500), "ERR762"),
        (tool.drop, "ERR762"),
        (tool.hang, "ERR763"),
    ):
        tool.answers["/narrow"] = answer
        assert (await gateway.call("narrow")).code == code
    leaving = asyncio.create_task(gateway.call("narrow"))
    await eventually(lambda: len(tool.seen) == 4)
    assert (await gateway.call("narrow")).code == "ERR741"
    leaving.cancel()
    tool.release.set()

    async def runs():
        return (await gateway.call("narrow")).code == "ok"

    await eventually(runs, 5)


async def test_a_circuit_opens_probes_once_and_closes(gateway, tool):
    tool.answers["/shaky"] = tool.status(503)
    assert await gateway.codes(3, "shaky") == ["ERR762", "ERR762", "ERR764"]
    await asyncio.sleep(1.1)
    assert await gateway.codes(2, "shaky") == ["ERR762", "ERR764"]
    await asyncio.sleep(1.1)
    tool.answers["/shaky"] = tool.hang
    probe = asyncio.create_task(gateway.call("shaky"))
    await eventually(lambda: len(tool.seen) == 4)
    assert (await gateway.call("shaky")).code == "ERR764"
    tool.release.set()
    assert (await probe).code == "ok"
    replies = await asyncio.gather(*(gateway.call("shaky") for _ in range(5)))
    assert {reply.code for reply in replies} == {"ok"}


async def test_a_4xx_does_not_count_against_the_circuit(gateway, tool):
    tool.answers["/shaky"] = tool.status(404)
    assert set(await gateway.codes(5, "shaky")) == {"ERR761"}


async def test_a_prerequisite_must_have_succeeded_in_this_task(gateway, tool):
    held = await gateway.call("second", task="t")
    assert (held.code, held.json["missing"]) == ("ERR754", ["first"])
    tool.answers["/first"] = tool.status(500)
    await gateway.call("first", task="t")
    del tool.answers["/first"]
    await gateway.call("first", task="another")
    await gateway.call("first", task="t", agent="peer")
    assert [(await gateway.call("second", task=t)).code for t in ("t", None)] == ["ERR754"] * 2

    first = await gateway.call("first", task="t")
    second = await gateway.call("second", task="t")
    assert (await gateway.record(second))["prerequisites"] == {"first": first.id}
    assert len(tool.at("/second")) == 1


async def test_a_call_can_wait_for_its_prerequisite(gateway, tool):
    waiting = asyncio.create_task(gateway.call("second", task="t", headers={"Prefer": "wait=20"}))
    await asyncio.sleep(0.2)
    await gateway.call("first", task="t")
    assert (await waiting).code == "ok"
    assert [seen.path for seen in tool.seen] == ["/first", "/second"]
