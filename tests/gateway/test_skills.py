import asyncio

import pytest

from tests.support.lab import eventually

POLICY = """
tools:
  - {name: customer, endpoint: $TOOL/customer, permission_level: 3, input_schema: {id: integer}}
  - name: ticket
    endpoint: $TOOL/ticket
    permission_level: 2
    rollback: {tool: ticket, arguments: {close: result.number}}
  - {name: notice, endpoint: $TOOL/notice, permission_level: 4, reveal: {to: email}}
  - name: prepare
    permission_level: 2
    input_schema: {id: integer}
    steps:
      - {tool: customer, arguments: {id: args.id}}
      - {tool: ticket, arguments: {about: args.id, kind: "'delay'"}}
    result: "{'email': steps.customer.email, 'ticket': steps.ticket.number}"
  - name: apologise
    permission_level: 4
    input_schema: {id: integer}
    steps:
      - {id: ready, tool: prepare, arguments: {id: args.id}}
      - {tool: notice, arguments: {to: steps.ready.email, ticket: steps.ready.ticket}}
  - name: look_up
    permission_level: 1
    steps: [{tool: customer, arguments: {id: args.id}}]
agents:
  - {name: bot, level: 2, tools: [apologise, prepare, customer, ticket, notice, look_up]}
  - {name: free, level: 5, tools: [apologise, prepare, customer, ticket, notice]}
"""
SEVEN = {"id": 7}
ALL = ["/customer", "/ticket", "/notice"]


@pytest.fixture(autouse=True)
def _customer(tool):
    tool.answers["/customer"] = {"email": "ines@example.com"}


def paths(tool):
    return [seen.path for seen in tool.seen]


@pytest.mark.parametrize("key", ["k", None])
async def test_a_held_step_resumes_after_a_restart_without_repeating_earlier_ones(lab, tool, key):
    gateway = await lab.start(POLICY)
    held, again = [await gateway.call("apologise", SEVEN, task="t", key=key) for _ in range(2)]
    assert (held.code, held.json["step"], held.json["steps_done"]) == (
        "ERR751",
        "notice",
        ["ready"],
    )
    assert again.json["approval_id"] == held.json["approval_id"]
    await gateway.stop()
    gateway = await lab.start()
    headers = {"Approval-Token": (await gateway.decide(held)).json["token"]}
    calls = (gateway.call("apologise", SEVEN, task="t", key=key, headers=headers) for _ in range(5))
    assert [reply.json for reply in await asyncio.gather(*calls)] == [{"number": 3}] * 5
    assert paths(tool) == ALL
    assert tool.seen[2].json == {"to": "ines@example.com", "ticket": 2}


async def test_other_runs_do_not_disturb_one_that_waits(lab, tool):
    gateway = await lab.start(POLICY)
    held = await gateway.call("apologise", SEVEN, task="t")
    await gateway.call("apologise", SEVEN, task="another")
    await gateway.call("apologise", {"id": 8}, task="t")
    await gateway.decide(held)
    assert (await gateway.call("apologise", SEVEN, task="t")).code == "ok"
    assert len(tool.at("/ticket")) == 3


async def test_a_client_can_wait_for_a_step(lab, tool):
    gateway = await lab.start(POLICY)
    call = asyncio.create_task(
        gateway.call("apologise", SEVEN, task="t", headers={"Prefer": "wait=30"})
    )
    (approval,) = await eventually(gateway.pending)
    await gateway.admin("POST", f"/admin/approvals/{approval['id']}/approve")
    assert ((await call).code, paths(tool)) == ("ok", ALL)


async def test_a_skills_own_approval_covers_one_run(lab, tool):
    gateway = await lab.start(
        POLICY.replace("name: apologise", "name: apologise\n    approval: always")
    )
    for _ in range(2):
        await gateway.decide(await gateway.call("apologise", SEVEN, task="t", key="a"))
    assert (await gateway.call("apologise", SEVEN, task="t", key="b")).code == "ERR751"
    assert (await gateway.call("apologise", SEVEN, task="t", key="a")).code == "ok"
    assert paths(tool) == ALL


async def test_each_step_is_checked_masked_audited_and_undone_as_the_agents_own(lab, tool):
    gateway = await lab.start(
        POLICY + "policy: [{rule: r, action: deny, condition: {tool: notice}}]"
    )
    prepared = await gateway.call("prepare", SEVEN, task="t")
    assert prepared.json["email"].startswith("<EMAIL_")
    steps = [r for r in await gateway.audit(kind="call") if r.get("parent") == prepared.id]
    assert [(r["agent"], r["tool"]) for r in steps] == [("bot", "customer"), ("bot", "ticket")]
    assert [s["status"] for s in (await gateway.roll_back("t")).json["steps"]] == ["undone"]
    assert await gateway.codes(2, "apologise", SEVEN, agent="free") == ["ERR703"] * 2
    assert paths(tool) == ["/customer", "/ticket", "/ticket", "/customer", "/ticket"]


async def test_a_crash_between_steps_repeats_none(lab, tool):
    gateway = await lab.spawn(POLICY)
    tool.answers["/notice"] = tool.hang
    call = asyncio.create_task(gateway.call("apologise", SEVEN, agent="free"))
    await eventually(lambda: tool.at("/notice"))
    await gateway.stop(kill=True)
    await asyncio.gather(call, return_exceptions=True)
    gateway = await lab.start()
    unknown = await gateway.call("apologise", SEVEN, agent="free")
    await gateway.resolve(unknown.json["first_call_id"], "happened")
    assert ((await gateway.call("apologise", SEVEN, agent="free")).code, paths(tool)) == ("ok", ALL)


async def test_a_skill_of_reads_reads_afresh(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    assert (await gateway.codes(2, "look_up", SEVEN), len(tool.seen)) == (["ok"] * 2, 2)
    assert (await gateway.call("look_up")).code == "ERR722"
    listed = {t["name"]: t["effect"] for t in (await gateway.get("/v1/tools")).json["tools"]}
    assert (listed["look_up"], listed["apologise"]) == ("read", "mutating")


@pytest.mark.parametrize("change", ["definition", "task"])
async def test_a_skills_approval_does_not_outlive_its_definition_or_task(
    embedded_lab, tool, change
):
    policy = POLICY.replace("name: apologise", "name: apologise\n    approval: always")
    gateway = await embedded_lab.start(policy)
    tool.answers["/customer"] = tool.status(500)
    options = {"agent": "free", "task": "t", "key": "k"}
    await gateway.decide(await gateway.call("apologise", SEVEN, **options))
    assert (await gateway.call("apologise", SEVEN, **options)).code == "ERR762"
    if change == "task":
        options["task"] = "another"
    else:
        await embedded_lab.reload(gateway, policy.replace("'delay'", "'refund'"))
    assert (await gateway.call("apologise", SEVEN, **options)).code == "ERR751"


async def test_what_a_step_knows_for_personal_is_masked_in_every_record(embedded_lab, tool):
    labelled = "permission_level: 3, pii_fields: {email: person},"
    gateway = await embedded_lab.start(POLICY.replace("permission_level: 3,", labelled))
    tool.answers["/customer"] = {"email": "zq-the-great"}
    assert (await gateway.call("prepare", SEVEN, agent="free")).json["email"] == "zq-the-great"
    await gateway.call("apologise", {"id": 8}, agent="free")
    assert "zq-the" not in str(await gateway.audit())


async def test_a_skill_does_not_resume_past_a_step_that_was_rolled_back(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    await gateway.decide(await gateway.call("apologise", SEVEN, task="t"))
    await gateway.roll_back("t")
    assert (await gateway.call("apologise", SEVEN, task="t")).code == "ERR732"
    assert tool.at("/notice") == []


async def test_disabling_a_skill_stops_its_next_step(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    tool.answers["/customer"] = tool.hang
    call = asyncio.create_task(gateway.call("prepare", SEVEN))
    await eventually(lambda: tool.seen)
    await gateway.admin("POST", "/admin/tools/prepare/disable")
    tool.release.set()
    assert ((await call).code, paths(tool)) == ("ERR713", ["/customer"])


async def test_a_number_that_cel_would_round_is_refused(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY.replace("about: args.id", "about: '[args.id]'"))
    assert (await gateway.call("prepare", {"id": 2**63 - 1})).code == "ok"
    assert (await gateway.call("prepare", {"id": 2**70 + 1})).code == "ERR724"
    assert [seen.json["about"] for seen in tool.at("/ticket")] == [[2**63 - 1]]
