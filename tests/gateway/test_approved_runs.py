"""`after_approval: run`, and withdrawing a held call."""

import asyncio
import json
import time
from collections import Counter

import pytest
from aiohttp import web

from maf_gateway.admin import approved_runs
from maf_gateway.errors import Unavailable
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export
from tests.support.lab import eventually

POLICY = """
tools:
  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    after_approval: run
    reveal: {to: email}
    service: bank
    #PAY
  - {name: plain, endpoint: $TOOL/plain, permission_level: 4}
  - {name: customer, endpoint: $TOOL/customer, permission_level: 3}
  - {name: note, endpoint: $TOOL/note, permission_level: 2}
  - name: export
    endpoint: $TOOL/export
    permission_level: 3
    approval: always
    after_approval: run
  - name: settle
    permission_level: 4
    #SETTLE
    steps:
      - {id: before, tool: note, arguments: {at: "'before'"}}
      - {tool: pay, arguments: {amount: args.amount}}
      - {id: after, tool: note, arguments: {at: "'after'"}}
agents:
  - {name: bot, level: 2, tools: [pay, plain, customer, note, export, settle]}
  - {name: other, level: 2, tools: [pay]}
webhooks:
  - {name: hook, url: $TOOL/hook, secret: whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw}
#MORE
"""
TEN = {"amount": 10}
EMAIL = "ines@example.com"


def with_pay(keys):
    return POLICY.replace("#PAY", keys)


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


@pytest.fixture
def quick_lease(monkeypatch):
    monkeypatch.setattr(approved_runs, "_LEASE_S", 0.1)


def path_of(held):
    return f"/v1/approvals/{held.json['approval_id']}"


async def ended(gateway, held):
    """As an admin sees it, who is not stopped with the agent."""

    async def has_ended():
        shown = (await gateway.admin("GET", path_of(held).replace("v1", "admin"))).json
        return shown["run"]["call_id"] and shown

    return await eventually(has_ended, seconds=40)


async def run(gateway, tool="pay", arguments=TEN, **options):
    held = await gateway.call(tool, arguments, **options)
    await gateway.decide(held)
    await ended(gateway, held)
    return held


async def announced(tool, event):
    def events():
        return [seen.json["data"] for seen in tool.at("/hook") if seen.json["type"] == event]

    return await eventually(events)


def pause_queue(gateway):
    """Returns what lets this replica go on."""
    queue = gateway.gateway.run_queue

    async def skip(*_):
        pass

    queue._take = skip
    return lambda: delattr(queue, "_take")


async def test_the_gateway_makes_the_call_after_the_agents_token_has_expired(lab, tool):
    gateway = await lab.start(POLICY)
    tool.answers |= {"/customer": {"email": EMAIL}, "/pay": {"paid": EMAIL}}
    hidden = (await gateway.call("customer", task="t")).json["email"]
    arguments = {"to": hidden, "amount": 9007199254740993}
    brief = gateway.tokens.for_agent("bot", 3)
    held = await gateway.call("pay", arguments, task="t", token=brief)
    assert (held.code, held.json["after_approval"]) == ("ERR751", "run")
    assert "queued, and is not done yet: do not claim" in held.json["detail"]

    async def has_expired():
        return (await gateway.get("/v1/tools", token=brief)).code == "ERR701"

    await eventually(has_expired)
    waiting = asyncio.create_task(gateway.get(path_of(held), headers={"Prefer": "wait=30"}))
    await gateway.decide(held)
    shown = (await waiting).json
    assert (shown["status"], shown["result"], shown["error"]) == ("spent", {"paid": hidden}, None)
    assert [seen.json for seen in tool.at("/pay")] == [arguments | {"to": EMAIL}]

    (event,) = await announced(tool, "approval.finished")
    record = (await gateway.audit(call_id=event["call_id"]))[-1]
    assert (event["outcome"], event["call_id"]) == ("succeeded", shown["run"]["call_id"])
    assert (record["door"], record["agent"], record["task"]) == ("approval", "bot", "t")
    assert (record["approval_id"], record["approvers"]) == (shown["id"], ["ana"])
    assert EMAIL not in json.dumps(await gateway.audit())
    assert (await gateway.get(path_of(held), "other")).code == "ERR772"


@pytest.mark.parametrize("key", [None, "first"])
async def test_every_repeat_gets_the_result_at_once_and_afterwards(shared_lab, tool, key):
    replicas = [await shared_lab.start(POLICY), await shared_lab.start()]
    tool.answers["/pay"] = {"receipt": 1}
    held = await replicas[0].call("pay", TEN, key=key)
    wait = {"Prefer": "wait=30"}
    waiting = [asyncio.create_task(one.call("pay", TEN, headers=wait)) for one in replicas]
    token = {"Approval-Token": (await replicas[1].decide(held)).json["token"]}

    def repeats(new_key):
        ways = {"key": key}, {"key": new_key}, {}, {"headers": token, "key": f"{new_key}!"}
        return [one.call("pay", TEN, **way) for one in replicas for way in ways]

    replies = await asyncio.gather(*waiting, *repeats("second"))
    await ended(replicas[0], held)
    replies += await asyncio.gather(*repeats("third"))
    assert [reply.json for reply in replies] == [{"receipt": 1}] * 18
    assert (len(tool.at("/pay")), await replicas[0].pending()) == (1, [])
    assert len(await announced(tool, "approval.finished")) == 1


async def test_the_result_waits_for_its_first_repeat_and_an_equal_call_is_new_later(
    gateway, tool, monkeypatch
):
    await run(gateway, key="first")
    clock = type(gateway.gateway.env.clock)
    monkeypatch.setattr(clock, "time", lambda _: time.time() + 20 * 3600)
    assert (await gateway.call("pay", TEN, key="second")).replayed
    monkeypatch.setattr(clock, "time", lambda _: time.time() + 21 * 3600)
    assert (await gateway.call("pay", TEN)).code == "ERR751"
    assert [(await gateway.call("pay", TEN, key=key)).replayed for key in ("first", "second")] == [
        True
    ] * 2
    assert (await gateway.call("pay", {"amount": 11}, key="first")).code == "ERR732"
    assert len(tool.at("/pay")) == 1


async def test_a_value_can_be_set_to_a_then_b_then_a(gateway, tool):
    for amount in (1, 2, 1):
        await run(gateway, arguments={"amount": amount})
        assert (await gateway.call("pay", {"amount": amount})).replayed
    assert [seen.json["amount"] for seen in tool.at("/pay")] == [1, 2, 1]


async def test_replicas_that_take_one_run_at_once_send_it_once(shared_lab, tool, quick_lease):
    replicas = [await shared_lab.start(POLICY), await shared_lab.start()]
    tool.answers["/pay"] = tool.hang
    held = await replicas[0].call("pay", TEN)
    await replicas[0].decide(held)
    await eventually(lambda: all(one.gateway.run_queue._running for one in replicas))
    await eventually(lambda: tool.at("/pay"))
    tool.release.set()
    assert (await ended(replicas[1], held))["run"]["outcome"] == "succeeded"
    assert (len(tool.at("/pay")), len(await announced(tool, "approval.finished"))) == (1, 1)


async def test_a_run_that_was_queued_before_a_restart_is_made_after_it(lab, tool):
    gateway = await lab.start(POLICY)
    pause_queue(gateway)
    held = await gateway.call("pay", TEN)
    await gateway.decide(held)
    await gateway.stop()
    assert not tool.at("/pay")
    assert (await ended(await lab.start(), held))["run"]["outcome"] == "succeeded"
    assert len(tool.at("/pay")) == 1


@pytest.mark.parametrize(
    ("idempotent", "outcome", "sent"), [("false", "unknown", 1), ("true", "succeeded", 2)]
)
async def test_a_crash_during_the_send(embedded_lab, tool, idempotent, outcome, sent):
    gateway = await embedded_lab.spawn(with_pay(f"idempotent: {idempotent}"))
    tool.answers["/pay"] = tool.hang
    held = await gateway.call("pay", TEN)
    await gateway.decide(held)
    await eventually(lambda: tool.at("/pay"))
    await gateway.stop(kill=True)
    tool.release.set()
    gateway = await embedded_lab.start()
    assert (await ended(gateway, held))["run"]["outcome"] == outcome
    repeat = await gateway.call("pay", TEN, key="new")
    assert repeat.code == ("ERR734" if outcome == "unknown" else "ok")
    keys = Counter(seen.headers["Idempotency-Key"] for seen in tool.at("/pay"))
    assert list(keys.values()) == [sent]


@pytest.mark.parametrize(("stopped", "outcome"), [(False, "succeeded"), (True, "unknown")])
async def test_a_failure_after_the_send_is_never_reported_as_not_run(
    embedded_lab, tool, monkeypatch, stopped, outcome
):
    gateway, conclude = await embedded_lab.start(POLICY), approved_runs.conclude

    async def fail_once(*_):
        monkeypatch.setattr(approved_runs, "conclude", conclude)
        if stopped:
            await gateway.admin("POST", "/admin/agents/bot/stop")
        raise RuntimeError

    monkeypatch.setattr(approved_runs, "conclude", fail_once)
    monkeypatch.setattr(approved_runs, "_LEASE_S", 1)
    shown = await ended(gateway, await run(gateway))
    assert (shown["status"], shown["run"]["outcome"]) == ("spent", outcome)
    assert len(tool.at("/pay")) == 1


DENIAL = "policy: [{rule: never, action: deny, condition: {tool: pay, when: args.amount > 1}}]"
WITHOUT_PAY = POLICY.replace("name: pay", "name: gone").replace("[pay", "[gone")
STOPS = {
    "a stopped agent": ("/admin/agents/bot/stop", "ERR704"),
    "a disabled tool": ("/admin/tools/pay/disable", "ERR713"),
    "a closed task": ("close", "ERR712"),
    "a revoked approval": ("reject", "ERR752"),
    "a withdrawn grant": (POLICY.replace("[pay, plain, customer, note, export, settle]", "[note]"), "ERR702"),  # noqa: E501
    "a removed agent": (POLICY.replace("name: bot", "name: gone"), "ERR701"),
    "a changed tool": (with_pay("timeout_ms: 999"), "ERR752"),
    "a removed tool": (WITHOUT_PAY.replace("tool: pay", "tool: gone"), "ERR752"),
    "a deny rule": (POLICY.replace("#MORE", DENIAL), "ERR703"),
}  # fmt: skip


@pytest.mark.parametrize(("change", "code"), STOPS.values(), ids=STOPS)
async def test_every_check_runs_again(embedded_lab, gateway, tool, change, code):
    resume, held = pause_queue(gateway), await gateway.call("pay", TEN, task="t")
    await gateway.decide(held)
    if change == "close":
        await gateway.post("/v1/tasks/t/close")
    elif change == "reject":
        await gateway.decide(held, "reject")
    elif change.startswith("/admin"):
        await gateway.admin("POST", change)
    else:
        assert not (await embedded_lab.reload(gateway, change)).get("errors")
    resume()
    shown = await ended(gateway, held)
    assert (shown["run"]["outcome"], shown["run"]["code"]) == ("failed", code)
    assert (shown["status"] in ("expired", "rejected"), tool.at("/pay")) == (True, [])
    assert [event["code"] for event in await announced(tool, "approval.finished")] == [code]


async def test_a_refused_run_is_not_revived_and_its_repeat_hears_why(gateway, tool):
    held = await gateway.call("pay", TEN)
    await gateway.admin("POST", "/admin/tools/pay/disable")
    await gateway.decide(held)
    await ended(gateway, held)
    await gateway.admin("POST", "/admin/tools/pay/enable")
    assert (await gateway.get(path_of(held))).json["error"]["code"] == "ERR713"
    assert "ended with ERR713" in (await gateway.call("pay", TEN)).json["detail"]
    assert ((await gateway.call("pay", TEN)).code, tool.at("/pay")) == ("ERR751", [])


async def test_a_passing_refusal_is_tried_again(gateway, tool):
    answers = iter([web.json_response({}, status=429), {"receipt": 1}])
    tool.answers["/pay"] = lambda _: next(answers)
    held = await run(gateway)
    assert (await gateway.get(path_of(held))).json["result"] == {"receipt": 1}
    assert len(tool.at("/pay")) == 2


async def test_a_rate_limit_is_tried_until_the_approval_expires(embedded_lab, tool):
    policy = with_pay("rate_limit: {calls_per_hour: 1}")
    gateway = await embedded_lab.start(policy.replace("#MORE", "approvals: {token_ttl_s: 3}"))
    await run(gateway)
    held = await run(gateway, arguments={"amount": 11})
    records = await gateway.audit(approval_id=held.json["approval_id"], kind="call")
    assert list(dict.fromkeys(r["code"] for r in records)) == ["ERR751", "ERR741", "ERR752"]
    assert ((await ended(gateway, held))["status"], len(tool.at("/pay"))) == ("expired", 1)


@pytest.mark.parametrize(("status", "code"), [(404, "ERR761"), (500, "ERR762")])
async def test_the_tools_own_failure_is_final_and_masked(gateway, tool, status, code):
    tool.answers["/pay"] = tool.status(status, {"no": EMAIL})
    shown = await gateway.get(path_of(await run(gateway)))
    error = shown.json["error"]
    assert (error["code"], error["tool_status"], EMAIL in shown.text) == (code, status, False)
    assert (shown.json["status"], shown.json["run"]["outcome"]) == ("spent", "failed")
    assert ((await gateway.call("pay", TEN)).code, len(tool.at("/pay"))) == (code, 1)


async def test_an_agent_that_lost_its_clearance_cannot_read_a_clear_result(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY.replace("bot, level: 2", "bot, level: 3"))
    tool.answers["/export"] = {"email": EMAIL}
    held = await run(gateway, "export")
    assert (await gateway.get(path_of(held))).json["result"] == {"email": EMAIL}
    await embedded_lab.reload(gateway, POLICY)
    assert (await gateway.get(path_of(held))).json["result"] is None
    assert (await gateway.call("export", TEN)).json["email"].startswith("<EMAIL_")
    assert len(tool.at("/export")) == 1


async def test_it_waits_for_the_second_approver(embedded_lab, tool):
    gateway = await embedded_lab.start(with_pay("approvals_required: 2"))
    held = await gateway.call("pay", TEN)
    await gateway.decide(held)
    await gateway.gateway.run_queue.start_due()
    assert (await gateway.get(path_of(held))).json["run"]["outcome"] is None
    await gateway.decide(held, name="li")
    call_id = (await ended(gateway, held))["run"]["call_id"]
    assert (await gateway.audit(call_id=call_id))[-1]["approvers"] == ["ana", "li"]


async def test_a_proxied_form_is_sent_as_a_form(gateway, tool):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    held = await gateway.post("/proxy/bank/pay", b"amount=10&memo=a+b", headers=form)
    await gateway.decide(held)
    await ended(gateway, held)
    assert (await gateway.post("/proxy/bank/pay", b"amount=10&memo=a+b", headers=form)).replayed
    (seen,) = tool.at("/pay")
    assert seen.headers["Content-Type"] == form["Content-Type"]
    assert seen.body in (b"amount=10&memo=a+b", b"amount=10&memo=a%20b")


async def test_a_call_through_mcp(gateway, tool):
    tool.answers["/pay"] = {"receipt": 1}
    params = {"name": "pay", "arguments": TEN}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    held = (await gateway.post("/mcp", message)).json["result"]
    assert "queued, and is not done yet" in held["content"][0]["text"]
    approval_id = held["structuredContent"]["approval_id"]
    await gateway.admin("POST", f"/admin/approvals/{approval_id}/approve")
    await announced(tool, "approval.finished")
    repeat = (await gateway.post("/mcp", message)).json["result"]
    assert (repeat["structuredContent"], len(tool.at("/pay"))) == ({"receipt": 1}, 1)


@pytest.mark.parametrize("changed", [False, True])
async def test_restored_values_are_sent_only_as_they_were_approved(embedded_lab, tool, changed):
    gateway = await embedded_lab.start(
        with_pay("restore: {from: customer, same: []}").replace("reveal:", "#")
    )
    tool.answers["/customer"] = {"email": EMAIL, "name": "a"}
    edited = (await gateway.call("customer", task="t")).json | {"name": "b"}
    held = await gateway.call("pay", edited, task="t")
    if changed:
        env = gateway.gateway.env
        await env.round_trips.reads.empty(env.tasks.named("t", "bot"))
    await gateway.decide(held)
    outcome, sent = (await ended(gateway, held))["run"]["outcome"], tool.at("/pay")
    expected = ("failed", []) if changed else ("succeeded", [{"email": EMAIL, "name": "b"}])
    assert (outcome, [seen.json for seen in sent]) == expected


@pytest.mark.parametrize("key", [None, "first"])
@pytest.mark.parametrize("holds", [1, 2])
async def test_a_skill_goes_on_to_its_end_and_each_step_runs_once(embedded_lab, tool, key, holds):
    own_hold = "approval: always" if holds == 2 else ""
    gateway = await embedded_lab.start(POLICY.replace("#SETTLE", own_hold))
    held = await run(gateway, "settle", key=key)
    if own_hold:
        shown = (await gateway.get(path_of(held))).json
        assert (shown["run"]["outcome"], shown["error"]["step"]) == ("held", "pay")
        held = await run(gateway, "settle", key="second")
        assert held.json["approval_id"] == shown["error"]["approval_id"]
    result = (await gateway.get(path_of(held))).json["result"]
    for repeat in (None, key, "third"):
        assert (await gateway.call("settle", TEN, key=repeat)).json == result
    sent = [seen.json for seen in tool.seen if seen.path != "/hook"]
    assert sent == [{"at": "before"}, TEN, {"at": "after"}]


async def test_a_skills_step_does_not_take_the_approval_of_a_direct_call(gateway, tool):
    resume, held = pause_queue(gateway), await gateway.call("pay", TEN)
    await gateway.decide(held)
    assert (await gateway.call("settle", TEN)).code == "ERR751"
    resume()
    await ended(gateway, held)
    assert len(tool.at("/pay")) == 1


async def test_an_agent_withdraws_its_own_pending_call(gateway, tool):
    held = await gateway.call("plain", TEN, task="t")
    path, wait = f"{path_of(held)}/withdraw", {"Prefer": "wait=30"}
    approvals, is_waiting = gateway.gateway.env.approvals, asyncio.Event()
    approvals.wait = lambda *given, wait=approvals.wait: is_waiting.set() or wait(*given)
    waiting = asyncio.create_task(gateway.call("plain", TEN, task="t", headers=wait))
    await is_waiting.wait()
    assert (await gateway.post(path, agent="other")).code == "ERR772"
    assert (await gateway.post(path, token=gateway.token("bot", "shared"))).code == "ERR772"
    replies = [await gateway.post(path) for _ in range(2)]
    assert [reply.json["status"] for reply in replies] == ["withdrawn"] * 2
    assert ((await waiting).code, await gateway.pending()) == ("ERR752", [])
    assert (await gateway.decide(held)).code == "ERR773"
    record = await gateway.record(replies[0])
    assert (record["action"], record["agent"], record["task"]) == ("withdraw", "bot", "t")
    (event,) = await announced(tool, "approval.withdrawn")
    assert event["approval_id"] == record["approval_id"] == held.json["approval_id"]
    assert (await gateway.call("plain", TEN, task="t")).json["approval_id"] != event["approval_id"]


async def test_a_withdrawal_does_not_lift_a_rejection(gateway):
    held = await gateway.call("pay", TEN)
    await gateway.decide(held, "reject")
    assert (await gateway.post(f"{path_of(held)}/withdraw")).code == "ERR773"
    assert (await gateway.call("pay", TEN)).code == "ERR752"


async def test_of_a_withdrawal_and_an_approval_one_wins(shared_lab, tool):
    a, b = await shared_lab.start(POLICY), await shared_lab.start()
    approved = []
    for amount in range(10):
        held = await a.call("pay", {"amount": amount})
        both = await asyncio.gather(a.decide(held), b.post(f"{path_of(held)}/withdraw"))
        assert sorted(reply.code for reply in both) == ["ERR773", "ok"]
        if both[0].code == "ok":
            approved.append(amount)
            await ended(a, held)
    assert [seen.json["amount"] for seen in tool.at("/pay")] == approved


async def simulated(lab, gateway, candidate):
    export, file = lab.folder / "audit.jsonl", lab.folder / "candidate.yaml"
    export.write_text("\n".join(map(json.dumps, await gateway.audit())))
    lab.write(candidate, file)
    return await compare(load_policy(file), from_export(export), None)


WAITS = POLICY.replace("    after_approval: run\n", "")
ONE_AN_HOUR = "rate_limit: {calls_per_hour: 1}"


@pytest.mark.parametrize(
    ("recorded", "candidate", "unchanged", "denied"),
    [
        (POLICY, POLICY, 8, 0),
        (POLICY, with_pay(ONE_AN_HOUR), 6, 2),
        (POLICY, WAITS, 5, 0),
        (WAITS, WAITS.replace("#PAY", ONE_AN_HOUR), 6, 0),
        (WAITS, with_pay(ONE_AN_HOUR), 5, 1),
    ],
    ids=["the same", "a limit", "no run", "a limit and no run", "a limit and a run"],
)
async def test_simulate_follows_runs_and_withdrawals(
    embedded_lab, recorded, candidate, unchanged, denied
):
    gateway = await embedded_lab.start(recorded)
    await gateway.post(f"{path_of(await gateway.call('pay', TEN))}/withdraw")
    for name, amount in (("pay", 1), ("settle", 2), ("pay", 3)):
        held = await gateway.call(name, {"amount": amount})
        await gateway.decide(held)
        await gateway.get(path_of(held), headers={"Prefer": "wait=30"})
    assert (await gateway.call("pay", {"amount": 3})).code == "ok"
    assert (await gateway.call("pay", TEN)).code == "ERR751"

    found = await simulated(embedded_lab, gateway, candidate)
    assert (found.newly_allowed, found.newly_held, found.cannot_judge) == ([], [], [])
    assert (found.unchanged, sum(group.calls for group in found.newly_denied)) == (
        unchanged,
        denied,
    )


async def test_simulate_counts_a_call_that_waited_while_the_gateway_made_it(
    embedded_lab, gateway, monkeypatch
):
    monkeypatch.setattr("maf_gateway.state.approvals._POLL_S", 30)
    waiting = asyncio.create_task(gateway.call("pay", TEN, headers={"Prefer": "wait=4"}))
    (approval,) = await eventually(gateway.pending)
    await gateway.admin("POST", f"/admin/approvals/{approval['id']}/approve")
    assert (await waiting).code == "ok"
    found = await simulated(embedded_lab, gateway, POLICY.replace("bot, level: 2", "bot, level: 5"))
    assert [(group.was, group.calls) for group in found.newly_allowed] == [("hold", 1)]
    assert (await simulated(embedded_lab, gateway, POLICY)).unchanged == 1


async def test_a_store_outage_delays_the_run(gateway, tool):
    held, fast = await gateway.call("pay", TEN), gateway.gateway.env.fast

    async def take(quotas):
        if not any("pay" in quota.key for quota in quotas):
            return await type(fast).take(fast, quotas)
        del fast.take
        raise Unavailable("the fast state is down")

    fast.take = take
    await gateway.decide(held)
    await ended(gateway, held)
    records = await gateway.audit(approval_id=held.json["approval_id"], kind="call")
    assert [record.get("code") for record in records] == ["ERR751", "ERR765", None]
    assert len(tool.at("/pay")) == 1


async def test_the_command_line_shows_the_outcome(embedded_lab, gateway, tool):
    tool.answers["/pay"] = tool.status(404)
    approval_id = (await run(gateway)).json["approval_id"]
    shown = await embedded_lab.operate(gateway, "approvals", "show", approval_id)
    assert "failed with ERR761, in call" in str(shown)
