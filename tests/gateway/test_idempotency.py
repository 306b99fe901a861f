import asyncio
import time

import pytest

from maf_gateway.state.claims import Claims
from testbed.servers import free_port
from tests.support.lab import eventually

POLICY = """
tools:
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: hasty, endpoint: $TOOL/hasty, permission_level: 4, timeout_ms: 300}
  - {name: safe, endpoint: $TOOL/safe, permission_level: 4, timeout_ms: 300, idempotent: true}
  - {name: strict, endpoint: $TOOL/strict, permission_level: 4, idempotency_key: required}
  - {name: rated, endpoint: $TOOL/rated, permission_level: 4, rate_limit: {calls_per_second: 1}}
  - {name: read, endpoint: $TOOL/read, permission_level: 1}
agents:
  - {name: bot, level: 5, tools: [pay, hasty, safe, strict, rated, read]}
  - {name: peer, level: 5, tools: [pay]}
"""


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


async def test_a_key_replays_the_first_outcome(gateway, tool):
    first = await gateway.call("pay", {"a": 1, "b": 2}, key="k")
    again = await gateway.call("pay", {"b": 2, "a": 1}, key='"k"')
    assert (first.replayed, again.replayed, again.json) == (False, True, first.json)
    assert (await gateway.record(again))["replay_of"] == first.id
    assert len(tool.seen) == 1
    assert tool.seen[0].headers["Idempotency-Key"] != "k"


async def test_a_key_belongs_to_one_agent_tool_and_arguments(gateway, tool):
    await gateway.call("pay", b'{"n": 9007199254740993}', key="k")
    assert (await gateway.call("pay", b'{"n": 9007199254740992}', key="k")).code == "ERR732"
    assert not (await gateway.call("pay", key="k", agent="peer")).replayed
    assert not (await gateway.call("strict", key="k")).replayed
    assert len({seen.headers["Idempotency-Key"] for seen in tool.seen}) == 3


async def test_a_key_can_be_required_and_must_be_well_formed(gateway):
    assert (await gateway.call("strict")).code == "ERR731"
    for key in ("", '""', "x" * 256, "é"):
        assert (await gateway.call("strict", key=key)).code == "ERR721"


@pytest.mark.parametrize("key", ["k", None])
async def test_duplicates_wait_for_the_first(gateway, tool, key):
    tool.answers["/pay"] = tool.hang
    calls = asyncio.gather(*(gateway.call("pay", key=key) for _ in range(30)))
    await eventually(lambda: tool.seen)
    assert (await gateway.call("pay", key=key, headers={"Prefer": "wait=0"})).code == "ERR733"
    tool.release.set()
    assert (
        sorted((r.code, r.replayed) for r in await calls) == [("ok", False)] + [("ok", True)] * 29
    )
    assert len(tool.seen) == 1


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize("failure", ["hang", "drop"])
async def test_a_write_in_doubt_is_never_sent_again(gateway, tool, key, failure):
    tool.answers["/hasty"] = getattr(tool, failure)
    assert await gateway.codes(3, "hasty", key=key) == ["ERR734"] * 3
    assert (await gateway.call("hasty", key=key, task="another")).code == "ERR734"
    assert len(tool.seen) == 1


async def test_an_idempotent_tool_is_tried_again_with_the_same_key(gateway, tool):
    tool.answers["/safe"] = tool.hang
    assert (await gateway.call("safe", key="k")).code == "ERR763"
    tool.release.set()
    assert (await gateway.call("safe", key="k")).code == "ok"
    assert tool.seen[0].headers["Idempotency-Key"] == tool.seen[1].headers["Idempotency-Key"]


@pytest.mark.parametrize(("status", "code"), [(409, "ERR761"), (500, "ERR762")])
async def test_an_error_after_the_call_began_is_replayed(gateway, tool, status, code):
    tool.answers["/pay"] = tool.status(status)
    assert await gateway.codes(2, "pay", key="k") == [code] * 2
    assert len(tool.seen) == 1


async def test_a_refusal_or_a_failure_to_connect_does_not_spend_the_key(lab, tool):
    gateway = await lab.start(POLICY.replace("$TOOL/pay", f"http://127.0.0.1:{free_port()}"))
    assert (await gateway.call("pay", key="k")).code == "ERR762"
    assert [(await gateway.call("rated", key=key)).code for key in "ab"] == ["ok", "ERR741"]
    await lab.reload(gateway, POLICY)
    await asyncio.sleep(1)
    for reply in (await gateway.call("pay", key="k"), await gateway.call("rated", key="b")):
        assert (reply.code, reply.replayed) == ("ok", False)


async def test_without_a_key_a_blind_retry_is_replayed_but_a_b_a_works(gateway, tool):
    for value in "AABA":
        await gateway.call("pay", {"value": value})
    assert [seen.json["value"] for seen in tool.seen] == list("ABA")


async def test_a_read_without_a_key_always_runs(gateway, tool):
    await gateway.codes(2, "read")
    assert len(tool.seen) == 2


async def test_a_client_that_left_gets_the_stored_result(gateway, tool):
    tool.answers["/pay"] = tool.hang
    leaving = asyncio.create_task(gateway.call("pay", key="k"))
    await eventually(lambda: tool.seen)
    leaving.cancel()
    tool.release.set()
    assert (await gateway.call("pay", key="k")).json == {"late": True}
    assert len(tool.seen) == 1


async def test_kill_9_loses_no_outcome_and_repeats_no_write(lab, tool):
    gateway = await lab.spawn(POLICY)
    done = await gateway.call("strict", key="done")
    tool.answers["/pay"] = tool.hang
    cut_off = asyncio.gather(
        gateway.call("pay", key="k"), gateway.call("pay", {"key": None}), return_exceptions=True
    )
    await eventually(lambda: len(tool.at("/pay")) == 2)
    await gateway.stop(kill=True)
    await cut_off

    gateway = await lab.start()
    assert (await gateway.call("strict", key="done")).json == done.json
    assert (await gateway.call("pay", {"key": None})).code == "ERR734"
    unknown = await gateway.call("pay", key="k")
    assert unknown.code == "ERR734"
    (intent,) = await gateway.audit(call_id=unknown.json["first_call_id"])
    assert intent["kind"] == "intent"
    assert len(tool.seen) == 3
    assert (await lab.command("audit", "verify"))[0] == 0


@pytest.mark.parametrize("resolved", [False, True])
async def test_a_gateway_that_was_paused_past_its_claim_does_not_send(
    gateway, tool, monkeypatch, resolved
):
    take_claim, real_time = Claims.claim, time.time

    async def claim_and_pause(self, call, attempt, also):
        taken = await take_claim(self, call, attempt, also)
        monkeypatch.setattr(Claims, "claim", take_claim)
        monkeypatch.setattr(time, "time", lambda: real_time() + 60)
        if resolved:
            path, outcome = f"/admin/calls/{call.id}/resolve", {"outcome": "did_not_happen"}
            assert (await gateway.admin("POST", path, outcome)).status == 200
        return taken

    monkeypatch.setattr(Claims, "claim", claim_and_pause)
    late = await gateway.call("pay", key="k")
    assert (late.code, tool.seen) == ("ERR765", [])
    assert (await gateway.audit(tool="pay", code="ERR765"))[0]["call_id"] == late.id
    assert (await gateway.call("pay", key="k")).code == "ok"
    assert len(tool.seen) == 1
