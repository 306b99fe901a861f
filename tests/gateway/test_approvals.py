import asyncio
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.cli.remote import printable
from tests.support.lab import eventually

POLICY = """
tools:
  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    impact: args.amount
    approval_threshold: 100
    reveal: {to: email}
  - name: scarce
    endpoint: $TOOL/scarce
    permission_level: 4
    rate_limit: {calls_per_second: 1}
  - name: wire
    endpoint: $TOOL/wire
    permission_level: 4
    approvers: [Ana, li, tom]
    approvals_required: 2
  - {name: offline, endpoint: "http://127.0.0.1:1/", permission_level: 4}
  - {name: customer, endpoint: $TOOL/customer, permission_level: 3}
  - {name: export, endpoint: $TOOL/export, permission_level: 3, approval: always}
agents:
  - {name: bot, level: 2, tools: [pay, scarce, wire, offline, customer, export]}
  - {name: other, level: 2, tools: [pay]}
  - {name: l4, level: 4, tools: [pay]}
"""
TEN = {"amount": 10}


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


async def approved(gateway, tool="pay", arguments=TEN, **options):
    """The header that presents the call's token."""
    held = await gateway.call(tool, arguments, **options)
    assert (await gateway.decide(held)).json["status"] == "approved"
    state = await gateway.get(f"/v1/approvals/{held.json['approval_id']}")
    return {"Approval-Token": state.json["token"]}


async def test_a_held_call_makes_one_approval_however_it_is_repeated(gateway, tool):
    replies = await asyncio.gather(
        *(gateway.call("pay", {"amount": 10, "n": 1}, key=f"k{n}") for n in range(20)),
        gateway.call("pay", {"n": 1, "amount": 10}),
    )
    assert {(reply.status, reply.code) for reply in replies} == {(428, "ERR751")}
    (approval,) = await gateway.pending()
    assert {reply.json["approval_id"] for reply in replies} == {approval["id"]}
    assert (approval["arguments"], approval["impact"]) == ({"amount": 10, "n": 1}, 10)
    assert ("L2" in approval["reason"], tool.seen) == (True, [])


async def test_the_approver_sees_what_will_be_sent_and_an_auditor_sees_it_masked(gateway, tool):
    tool.answers["/customer"] = {"email": "ines@example.com"}
    hidden = (await gateway.call("customer", task="t")).json["email"]
    arguments = {"to": hidden, "amount": 9007199254740993}
    held = await gateway.call("pay", arguments, task="t")
    exact = (await gateway.pending())[0]["arguments"]
    assert (await gateway.pending("auditor"))[0]["arguments"] == arguments
    await gateway.decide(held)
    ran = await gateway.call("pay", arguments, task="t")
    assert tool.at("/pay")[0].json == exact == arguments | {"to": "ines@example.com"}
    record = await gateway.record(ran)
    assert (record["approval_id"], record["approvers"]) == (held.json["approval_id"], ["ana"])


async def test_one_token_presented_twenty_times_and_after_a_restart_has_one_effect(lab, tool):
    gateway = await lab.spawn(POLICY)
    headers = await approved(gateway)
    calls = (gateway.call("pay", TEN, key=f"k{n}", headers=headers) for n in range(20))
    assert Counter(r.code for r in await asyncio.gather(*calls)) == {"ok": 1, "ERR753": 19}
    await gateway.stop(kill=True)
    gateway = await lab.spawn()
    assert (await gateway.call("pay", TEN, key="late", headers=headers)).code == "ERR753"
    assert len(tool.seen) == 1


async def test_an_approval_survives_a_restart(lab, gateway, tool):
    held = await gateway.call("pay", TEN)
    await gateway.stop()
    gateway = await lab.start()
    await gateway.decide(held)
    assert ((await gateway.call("pay", TEN)).code, len(tool.seen)) == ("ok", 1)


async def test_a_token_fits_one_call_and_nothing_else(gateway, tool):
    headers = await approved(gateway, task="t")
    for name, arguments, options in [
        ("pay", {"amount": 1000}, {"task": "t"}),
        ("pay", {"amount": 10.0}, {"task": "t"}),
        ("pay", TEN, {"task": "another"}),
        ("pay", TEN, {}),
        ("pay", TEN, {"task": "t", "agent": "other"}),
        ("pay", TEN, {"task": "t", "agent": "l4"}),
        ("scarce", TEN, {"task": "t"}),
    ]:
        assert (await gateway.call(name, arguments, headers=headers, **options)).code == "ERR753"
    for token in (gateway.token("bot"), gateway.operator(), "nonsense"):
        reply = await gateway.call("pay", TEN, task="t", headers={"Approval-Token": token})
        assert reply.code == "ERR753"
    assert (await gateway.call("customer", token=headers["Approval-Token"])).code == "ERR701"
    assert tool.seen == []
    assert (await gateway.call("pay", TEN, task="t", headers=headers)).code == "ok"


@pytest.mark.parametrize("key", ["k", None])
async def test_a_client_that_left_gets_the_stored_result(gateway, tool, key):
    tool.answers["/pay"] = tool.hang
    headers = await approved(gateway, key=key)
    leaving = asyncio.create_task(gateway.call("pay", TEN, key=key, headers=headers))
    await eventually(lambda: tool.seen)
    leaving.cancel()
    tool.release.set()
    retry = await gateway.call("pay", TEN, key=key, headers=headers)
    assert (retry.json, retry.replayed, len(tool.seen)) == ({"late": True}, True, 1)


async def test_approving_one_of_three_runs_that_one(gateway, tool):
    held = await asyncio.gather(*(gateway.call("pay", {"amount": n}) for n in range(3)))
    assert len(await gateway.pending()) == 3
    await gateway.decide(held[1])
    codes = [(await gateway.call("pay", {"amount": n})).code for n in range(3)]
    assert (codes, [s.json for s in tool.seen]) == (["ERR751", "ok", "ERR751"], [{"amount": 1}])


async def test_held_on_one_replica_approved_on_another_and_resumed_on_all(shared_lab, tool):
    a, b, c = [await shared_lab.start(POLICY) for _ in range(3)]
    await b.decide(await a.call("pay", TEN))
    replies = await asyncio.gather(*(gateway.call("pay", TEN) for gateway in [c, a, b] * 7))
    assert ({reply.code for reply in replies}, len(tool.seen)) == ({"ok"}, 1)
    assert await a.pending() == []


async def test_a_second_use_needs_a_second_approval_even_for_a_read(gateway, tool):
    await approved(gateway, "export")
    replies = await asyncio.gather(*(gateway.call("export", TEN) for _ in range(10)))
    assert Counter(reply.code for reply in replies) == {"ok": 1, "ERR751": 9}
    assert (len(tool.seen), len(await gateway.pending())) == (1, 1)


async def waiting(gateway):
    call = asyncio.create_task(gateway.call("pay", TEN, headers={"Prefer": "wait=30"}))
    return call, (await eventually(gateway.pending))[0]["id"]


async def test_a_client_can_wait_for_the_decision(gateway, tool):
    call, approval = await waiting(gateway)
    asking = asyncio.create_task(
        gateway.get(f"/v1/approvals/{approval}", headers={"Prefer": "wait=30"})
    )
    await gateway.admin("POST", f"/admin/approvals/{approval}/approve", role="approver")
    assert ((await call).code, len(tool.seen)) == ("ok", 1)
    assert (await asking).json["status"] in ("approved", "spent")
    assert [r["kind"] for r in await gateway.audit(call_id=(await call).id)] == ["intent", "call"]
    assert (await gateway.call("pay", {}, headers={"Prefer": "wait=1"})).code == "ERR751"


async def test_policy_is_checked_again_after_the_wait(lab, gateway, tool):
    call, approval = await waiting(gateway)
    await lab.reload(gateway, POLICY + "policy: [{rule: frozen, action: deny, condition: {}}]")
    await gateway.admin("POST", f"/admin/approvals/{approval}/approve")
    assert ((await call).code, tool.seen) == ("ERR703", [])


async def test_a_changed_tool_needs_a_new_approval(lab, gateway, tool):
    headers, undecided = await approved(gateway), await gateway.call("pay", {"amount": 20})
    await lab.reload(gateway, POLICY.replace("$TOOL/pay", "$TOOL/elsewhere"))
    assert (await gateway.call("pay", TEN, headers=headers)).code == "ERR753"
    assert (await gateway.decide(undecided)).code == "ERR773"
    assert (await gateway.call("pay", TEN)).code == "ERR751"
    assert (len(await gateway.pending()), tool.seen) == (1, [])


async def test_neither_a_rate_limit_nor_a_failure_to_connect_wastes_an_approval(lab, tool):
    gateway = await lab.start(POLICY.replace("calls_per_second: 1", "calls_per_hour: 1"))
    await approved(gateway, "scarce", {})
    headers = await approved(gateway, "scarce")
    assert (await gateway.call("scarce")).code == "ok"
    limited = await gateway.call("scarce", TEN, headers=headers)
    approval = (await gateway.record(limited))["approval_id"]
    assert limited.code == "ERR741"
    assert (await gateway.get(f"/v1/approvals/{approval}")).json["status"] == "approved"
    headers = await approved(gateway, "offline")
    assert await gateway.codes(2, "offline", TEN, headers=headers) == ["ERR762"] * 2


async def test_an_unknown_outcome_spends_its_approval(gateway, tool):
    tool.answers["/pay"] = tool.drop
    headers = await approved(gateway)
    assert (await gateway.call("pay", TEN, key="a", headers=headers)).code == "ERR734"
    assert (await gateway.call("pay", TEN, key="b", headers=headers)).code == "ERR753"


async def test_a_rejections_reason_reaches_the_agent_masked(gateway, tool):
    held = await gateway.call("pay", TEN)
    await gateway.decide(held, "reject", reason="Too early; ask ines@example.com")
    refused = await gateway.call("pay", TEN)
    state = await gateway.get(f"/v1/approvals/{held.json['approval_id']}")
    assert (refused.code, state.json["status"], state.json["token"]) == ("ERR752", "rejected", None)
    for text in (refused.json["detail"], state.json["reason"]):
        assert "Too early; ask <EMAIL_" in text
    assert "ines@" not in json.dumps(await gateway.audit())
    assert ((await gateway.decide(held)).code, await gateway.pending()) == ("ERR773", [])


async def test_an_approval_can_be_taken_back_until_it_is_spent(gateway, tool):
    held = await gateway.call("pay", TEN)
    headers = await approved(gateway)
    assert (await gateway.decide(held, "reject")).status == 200
    assert ((await gateway.call("pay", TEN, headers=headers)).code, tool.seen) == ("ERR752", [])


@pytest.mark.parametrize("setting", ["ttl_s", "token_ttl_s"])
async def test_an_approval_expires(lab, tool, setting):
    gateway = await lab.start(POLICY + f"approvals: {{{setting}: 0.3}}")
    held = await gateway.call("pay", TEN)
    token = (await gateway.decide(held)).json["token"] if setting == "token_ttl_s" else None
    await asyncio.sleep(0.35)
    assert (await gateway.decide(held)).code == "ERR773"
    if token:
        assert (await gateway.call("pay", TEN, headers={"Approval-Token": token})).code == "ERR752"
    assert (await gateway.codes(2, "pay", TEN), tool.seen) == (["ERR752", "ERR751"], [])


async def test_policy_names_the_approvers_and_needs_two_of_them(gateway, tool):
    held = await gateway.call("wire", TEN)
    path = f"/admin/approvals/{held.json['approval_id']}"
    assert (await gateway.decide(held, name="eve")).code == "ERR771"
    assert (await gateway.admin("POST", f"{path}/approve")).code == "ERR771"
    assert await gateway.pending(name="eve") == []
    assert (await gateway.admin("GET", path)).json["masked"]
    twice = await asyncio.gather(gateway.decide(held), gateway.decide(held, name="ANA"))
    assert sorted(reply.code for reply in twice) == ["ERR773", "ok"]
    assert (await gateway.call("wire", TEN)).code == "ERR751"
    await gateway.decide(held, name="li")
    assert len((await gateway.record(await gateway.call("wire", TEN)))["approvers"]) == 2


async def test_only_an_approver_decides_and_only_its_agent_asks(gateway):
    approval = (await gateway.call("pay", TEN)).json["approval_id"]
    path = f"/admin/approvals/{approval}/approve"
    for role in ("auditor", "orchestrator"):
        assert (await gateway.admin("POST", path, role=role)).code == "ERR771"
    by_agent = await gateway.send("POST", gateway.admin_url + path, gateway.token("bot"))
    assert by_agent.code == "ERR701"
    assert (await gateway.get(f"/v1/approvals/{approval}", agent="other")).code == "ERR772"
    assert (await gateway.get("/v1/approvals/%00")).code == "ERR772"
    assert (await gateway.get(f"/v1/approvals/{approval}")).json["status"] == "pending"


async def test_pending_approvals_are_capped_and_a_closed_task_frees_its_own(lab):
    gateway = await lab.start(POLICY + "approvals: {max_pending: 3}")
    replies = await asyncio.gather(*(gateway.call("pay", {"n": n}, task="t") for n in range(12)))
    assert Counter(reply.code for reply in replies) == {"ERR751": 3, "ERR741": 9}
    assert (await gateway.call("pay", agent="other")).code == "ERR751"
    page = (await gateway.admin("GET", "/admin/approvals?limit=3")).json
    rest = (await gateway.admin("GET", f"/admin/approvals?after={page['next']}")).json
    assert (len(page["approvals"]), len(rest["approvals"]), rest["next"]) == (3, 1, None)
    await gateway.post("/v1/tasks/t/close")
    assert (await gateway.call("pay")).code == "ERR751"
    assert len(await gateway.pending()) == 2


@pytest.mark.parametrize("task", ["t", None])
async def test_splitting_a_change_does_not_dodge_the_threshold(gateway, tool, task):
    calls = (gateway.call("pay", {"amount": 30, "n": n}, agent="l4", task=task) for n in range(10))
    assert Counter(reply.code for reply in await asyncio.gather(*calls)) == {"ok": 3, "ERR751": 7}
    assert {approval["impact_so_far"] for approval in await gateway.pending()} == {90}
    assert (await gateway.call("pay", {"amount": 30}, agent="l4", task="new")).code == "ok"


async def test_a_replay_and_a_call_that_the_tool_refuses_add_no_impact(gateway, tool):
    tool.answers["/pay"] = tool.status(422)
    assert (await gateway.call("pay", {"amount": 90}, agent="l4", task="t")).code == "ERR761"
    del tool.answers["/pay"]
    assert await gateway.codes(3, "pay", {"amount": 60}, agent="l4", task="t") == ["ok"] * 3


async def test_the_command_lists_shows_and_decides(embedded_lab):
    lab = embedded_lab
    gateway = await lab.start(POLICY)
    held = await gateway.call("pay", {"amount": 10, "memo": "ok\x1b[2K\u202e"})
    approval = held.json["approval_id"]
    status, listing = await lab.operate(gateway, "approvals", "list", role="approver")
    assert (status, approval in listing, r'"memo":"ok\u001b[2K\u202e"' in listing) == (
        0,
        True,
        True,
    )
    assert await lab.operate(gateway, "approvals", "approve", approval) == (0, "Approved.")
    status, output = await lab.operate(gateway, "approvals", "approve", approval)
    assert (status, output) == (1, "ERR773: This approval is approved.")


@given(st.text())
def test_what_an_approver_is_shown_is_printable_and_means_the_same(text):
    shown = printable(json.dumps(text, ensure_ascii=False))
    assert (shown.isprintable(), json.loads(shown)) == (True, text)


@pytest.mark.parametrize(
    ("verb", "codes"), [("reject", ["ERR752"] * 2), ("approve", ["ok", "ERR751"])]
)
async def test_a_decision_counts_even_once_the_call_needs_none(embedded_lab, verb, codes):
    gateway = await embedded_lab.start(POLICY + "approvals: {impact_window_s: 1}")
    await gateway.call("pay", {"amount": 60}, agent="l4")
    await gateway.decide(await gateway.call("pay", {"amount": 61}, agent="l4"), verb)
    await asyncio.sleep(1)
    assert [
        (await gateway.call("pay", {"amount": 61}, agent="l4", key=k)).code for k in "ab"
    ] == codes


async def test_retries_on_one_approval_are_one_action_to_an_idempotent_tool(embedded_lab, tool):
    gateway = await embedded_lab.start(
        POLICY.replace("$TOOL/pay", "$TOOL/pay\n    idempotent: true")
    )
    tool.answers["/pay"] = tool.drop
    await approved(gateway)
    assert [(await gateway.call("pay", TEN, key=key)).code for key in "abc"] == ["ERR762"] * 3
    assert len({seen.headers["Idempotency-Key"] for seen in tool.seen}) == 1


async def test_putting_a_tool_back_does_not_revive_its_approvals(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    headers = await approved(gateway)
    await embedded_lab.reload(gateway, POLICY.replace("$TOOL/pay", "$TOOL/elsewhere"))
    await embedded_lab.reload(gateway, POLICY)
    assert ((await gateway.call("pay", TEN, headers=headers)).code, tool.seen) == ("ERR752", [])
