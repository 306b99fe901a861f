"""Once an old secret is dropped, what it sealed is unreadable, and everything else still works."""

import asyncio

import pytest

from tests.support.lab import SECRET, eventually

NEW_SECRET = "the-second-planted-secret-of-the-tests"
POLICY = """
tools:
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, approval: always}
  - {name: wire, endpoint: $TOOL/wire, permission_level: 4, approval: always, approvals_required: 2}
  - {name: send, endpoint: $TOOL/send, permission_level: 4}
  - {name: add, endpoint: $TOOL/add, permission_level: 4, rollback: {tool: send, arguments: {}}}
agents: [{name: bot, level: 5, tools: [pay, wire, send, add]}]
approvals: {max_pending: 2}
"""


@pytest.fixture
def restart(lab, monkeypatch):
    async def restart(gateway, *, old=""):
        await gateway.stop()
        monkeypatch.setenv("MAF_SECRET", NEW_SECRET)
        monkeypatch.setenv("MAF_OLD_SECRETS", old)
        return await lab.start()

    return restart


async def console(gateway, page):
    url, form = f"{gateway.admin_url}/console", f"token={gateway.operator()}".encode()
    signed_in = await gateway.send("POST", f"{url}/sign-in", None, form, allow_redirects=False)
    cookie = signed_in.headers["Set-Cookie"].partition(";")[0]
    reply = await gateway.send("GET", f"{url}/{page}", headers={"Cookie": cookie})
    assert reply.status == 200, reply.text
    return reply.text


async def test_one_unreadable_approval_hides_no_other(lab, restart, tool):
    gateway = await lab.start(POLICY)
    spent = await gateway.call("pay", {"n": 1})
    await gateway.decide(spent)
    await gateway.call("pay", {"n": 1}, key="first")
    half = await gateway.call("wire")
    gateway = await restart(gateway, old=SECRET)
    await gateway.decide(half)
    gateway = await restart(gateway)

    # The queue is full, and the latest approval for this very call is unreadable.
    anew = await gateway.call("pay", {"n": 1}, key="second")
    ids = [held.json["approval_id"] for held in (spent, half, anew)]
    listed = await gateway.pending()
    statuses = ["unreadable", "unreadable", "pending"]
    assert [(a["id"], a["status"]) for a in listed] == list(zip(ids, statuses, strict=True))
    assert listed[0].keys() == listed[2].keys()
    assert (await gateway.admin("GET", f"/admin/approvals/{ids[0]}")).json == listed[0]
    assert (await gateway.get(f"/v1/approvals/{ids[0]}")).code == "ERR773"
    assert [(await gateway.decide(a, name="li")).code for a in (spent, half)] == ["ERR773"] * 2
    assert (await gateway.decide(half, "reject")).code == "ok"
    for page in ("approvals", f"approvals/{ids[0]}", f"approvals/news?shown={ids[0]}"):
        assert "Unreadable" in await console(gateway, page)
    status, printed = await lab.operate(gateway, "approvals", "list")
    assert (status, "unreadable" in printed, ids[2] in printed) == (0, True, True)

    # The job that voids approvals gets past the unreadable one.
    await lab.reload(gateway, POLICY.replace("$TOOL/pay", "$TOOL/other"))
    await gateway.gateway.env.approvals.void_changed(gateway.gateway.policies.current)
    await lab.reload(gateway, POLICY)
    assert (await gateway.decide(anew)).code == "ERR773"
    assert len(tool.seen) == 1


async def test_an_unreadable_claim_is_listed_and_can_be_resolved(lab, restart, tool):
    crashing = await lab.spawn(POLICY)
    tool.answers["/send"] = tool.hang
    calls = [({"n": 1}, "k"), ({"n": 2}, None), ({"n": 3}, "other")]
    cut_off = asyncio.gather(
        *(crashing.call("send", arguments, key=key, task="t") for arguments, key in calls),
        return_exceptions=True,
    )
    await eventually(lambda: len(tool.seen) == 3)
    await crashing.stop(kill=True)
    await cut_off
    gateway = await restart(await restart(crashing, old=SECRET))
    first = {r["arguments"]["n"]: r["call_id"] for r in await gateway.audit(kind="intent")}

    tool.answers["/send"] = tool.drop
    readable = await gateway.call("send", {"n": 4})
    tool.answers["/send"] = {}
    listed = (await gateway.admin("GET", "/admin/calls/unknown")).json["calls"]
    assert {call["call_id"]: "unreadable" in call for call in listed} == {
        **dict.fromkeys(first.values(), True),
        readable.id: False,
    }
    assert "claim unreadable" in await console(gateway, "unknown")

    async def retried():
        return [await gateway.call("send", body, key=key, task="t") for body, key in calls]

    assert [reply.code for reply in await retried()] == ["ERR765"] * 3
    for number, outcome in ((1, "happened"), (2, "happened"), (3, "did_not_happen")):
        assert (await gateway.resolve(first[number], outcome)).code == "ok"
    assert [(r.code, r.replayed) for r in await retried()] == [("ok", True)] * 2 + [("ok", False)]


async def test_a_rollback_stops_at_an_unreadable_step_and_can_skip_it(lab, restart, tool):
    gateway = await lab.start(POLICY)
    old = await gateway.call("add", {"n": 1}, task="t")
    gateway = await restart(await restart(gateway, old=SECRET))
    await gateway.call("add", {"n": 2}, task="t")
    steps = (await gateway.roll_back("t")).json["steps"]
    assert [step["status"] for step in steps] == ["undone", "failed"]
    assert "unreadable" in steps[1]["reason"]
    assert (await gateway.roll_back("t", skip=[old.id])).json["status"] == "partial"
    assert len(tool.at("/send")) == 1
