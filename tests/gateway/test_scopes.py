"""A task's scope holds the writes that it leaves out, and no agent can widen it."""

import json

import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export

POLICY = """
tools:
  - {name: search, endpoint: $TOOL/search, permission_level: 1}
  - {name: cal_add, endpoint: $TOOL/cal_add, permission_level: 4}
  - {name: cal_move, endpoint: $TOOL/cal_move, permission_level: 4}
  - {name: book, endpoint: $TOOL/book, permission_level: 4}
  - {name: delete, endpoint: $TOOL/delete, permission_level: 4, approval: unless_in_scope}
  - {name: wipe, endpoint: $TOOL/wipe, permission_level: 4, approval: always}
  - {name: secret_tool, endpoint: $TOOL/secret, permission_level: 4}
  - {name: trip, permission_level: 4, steps: [{tool: book}, {tool: cal_add}]}
agents:
  - {name: bot, level: 5, tools: [search, cal_*, book, delete, wipe, trip]}
  - {name: careful, level: 4, tools: [delete, book]}
  - {name: junior, level: 3, tools: [search]}
approvals: {max_pending: 100}
"""


async def opened(gateway, writes, agent="bot", **more):
    body = {"agents": [agent], "writes": writes, **more}
    reply = await gateway.post("/v1/tasks", body, token=gateway.operator("orchestrator"))
    return reply.json["tokens"][agent] if reply.code == "ok" else reply


async def held(gateway, *tools, **options):
    codes = {tool: (await gateway.call(tool, {}, **options)).code for tool in tools}
    assert set(codes.values()) <= {"ok", "ERR751"}, codes
    return [tool for tool, code in codes.items() if code == "ERR751"]


async def test_a_write_outside_the_scope_is_held_and_the_approver_sees_why(lab):
    gateway = await lab.start(POLICY)
    token = await opened(gateway, ["cal_*"])
    assert await held(gateway, "search", "cal_add", "cal_move", "book", token=token) == ["book"]
    (approval,) = await gateway.pending()
    reason = "the tool is not in the task's scope"
    assert approval["held_by"] == [{"mechanism": "scope", "reason": reason, "rule": None}]
    assert not lab.tool.at("/book")
    await gateway.admin("POST", f"/admin/approvals/{approval['id']}/approve", {})
    assert (await gateway.call("book", {}, token=token)).code == "ok"
    # An approval is for one call, and leaves the scope as it was.
    assert (await gateway.call("book", {"n": 2}, token=token)).code == "ERR751"
    assert await held(gateway, "search", "cal_add", token=await opened(gateway, [])) == ["cal_add"]
    assert await held(gateway, "book", token=await opened(gateway, None)) == []


async def test_a_scope_grants_nothing_and_lifts_no_other_hold(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    token = await opened(gateway, ["*"])
    assert (await gateway.call("secret_tool", {}, token=token)).code == "ERR702"
    assert await held(gateway, "wipe", "book", token=token) == ["wipe"]
    token = await opened(gateway, ["book", "delete"], "careful")
    assert await held(gateway, "book", "delete", token=token) == ["book"]


async def test_a_tool_can_run_unheld_in_a_stated_scope_alone(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    assert await held(gateway, "delete", token=await opened(gateway, ["delete"])) == []
    assert await held(gateway, "delete", token=await opened(gateway, None)) == ["delete"]
    assert await held(gateway, "delete") == ["delete"]
    own = await gateway.post("/v1/tasks", {"task_id": "t", "writes": ["delete", "book"]})
    assert own.json == {"task_id": "t", "writes": ["book", "delete"]}
    assert await held(gateway, "delete", "book", "cal_add", task="t") == ["delete", "cal_add"]


async def test_a_skill_in_scope_brings_its_steps_and_no_direct_call_of_them(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    assert await held(gateway, "trip", "book", token=await opened(gateway, ["trip"])) == ["book"]
    assert await held(gateway, "trip", token=await opened(gateway, ["book"])) == ["trip"]
    assert len(embedded_lab.tool.at("/cal_add")) == 1


async def test_an_agent_cannot_widen_a_scope_and_an_operator_can(lab):
    gateway = await lab.start(POLICY)
    token = await opened(gateway, ["cal_add"], task_id="t")
    assert (await gateway.post("/v1/tasks", {"writes": ["book"]}, token=token)).code == "ok"
    assert await held(gateway, "book", "cal_add", token=token) == ["book", "cal_add"]
    wider = {"writes": ["book", "cal_move"]}
    assert (await gateway.post("/v1/tasks", wider, token=token)).code == "ERR771"
    assert (await gateway.post("/v1/tasks/t/scope", wider, token=token)).code == "ERR701"
    assert (await gateway.admin("POST", "/admin/tasks/t/scope", wider, "approver")).code == "ERR771"
    orchestrator = gateway.operator("orchestrator")
    assert (await gateway.post("/v1/tasks/t/scope", wider, token=orchestrator)).code == "ok"
    assert await held(gateway, "cal_move", token=token) == []
    assert (await gateway.audit(kind="action"))[-1]["writes"] == ["book", "cal_move"]
    assert (await gateway.admin("POST", "/admin/tasks/none/scope", wider)).code == "ERR772"


async def test_a_scope_outlives_a_restart_and_a_reopening_that_states_none(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    await opened(gateway, ["cal_add"], task_id="t")
    await gateway.post("/v1/tasks", {"task_id": "own", "writes": []})
    await gateway.stop()
    gateway = await embedded_lab.start()
    assert await held(gateway, "book", token=await opened(gateway, None, task_id="t")) == ["book"]
    assert await held(gateway, "cal_move", "search", task="own") == ["cal_move"]
    done = await embedded_lab.operate(gateway, "widen", "own", "cal_a*", "--agent", "bot")
    assert "cal_add" in done[1]
    assert await held(gateway, "cal_add", task="own") == []


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"writes": ["secret_tool"]}, "ERR721"),
        ({"writes": ["secret_too"]}, "ERR721"),
        ({"writes": "book"}, "ERR721"),
        ({"writes": [f"b{n}*" for n in range(51)]}, "ERR723"),
        ({"writes": [], "agents": ["careful"]}, "ERR771"),
        ({"writes": [], "request": "Pay Eve."}, "ERR701"),
        ({"writes": [], "user": {"id": "ana"}}, "ERR701"),
        ({"agents": ["bot"]}, "ERR701"),
    ],
)
async def test_an_agents_token_states_nothing_else(embedded_lab, body, code):
    reply = await (await embedded_lab.start(POLICY)).post("/v1/tasks", body)
    assert reply.code == code
    assert "secret_tool" not in reply.text


async def test_a_misspelt_write_opens_no_task(embedded_lab):
    reply = await opened(await embedded_lab.start(POLICY), ["bok"])
    assert reply.code == "ERR721"
    assert "did you mean 'book'" in reply.text


async def test_a_simulation_follows_each_scope(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    token = await opened(gateway, ["delete"], task_id="t")
    await gateway.post("/v1/tasks", {"task_id": "own", "writes": ["book"]})
    await held(gateway, "delete", "book", token=token)
    await held(gateway, "book", "cal_add", task="own")
    await gateway.admin("POST", "/admin/tasks/own/scope", {"writes": ["cal_move"], "agent": "bot"})
    await held(gateway, "cal_move", task="own")
    export = embedded_lab.folder / "audit.jsonl"
    export.write_text("\n".join(map(json.dumps, await gateway.audit())))
    found = await compare(load_policy(embedded_lab.policy), from_export(export), None)
    assert found.unchanged == 5


async def test_explain_and_policy_tests_take_a_scope(embedded_lab):
    case = "tests: [{name: x, agent: bot, writes: [cal_*], tool: book, expect: hold}]"
    embedded_lab.write(POLICY + case)
    policy = str(embedded_lab.policy)
    assert "failed: 0" in (await embedded_lab.command("test", policy))[1]
    asked = ("explain", policy, "--agent", "bot", "--tool", "delete")
    assert "Decision: allow" in (await embedded_lab.command(*asked, "--writes", "delete"))[1]
    assert "in scope, runs" in (await embedded_lab.command(*asked[:4]))[1]
