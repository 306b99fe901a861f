"""The end user: where it comes from, and what policy can do with it."""

import json

import jwt
import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from tests.support.issuer import ISSUER, as_user, signed, write_keys

ANA = "ana@corp.example"
POLICY = f"""
identity:
  - issuer: {ISSUER}
    jwks_file: keys.json
    audience: maf
    map:
      - {{claims: {{groups: risk}}, role: approver}}
      - {{claims: {{sub: pod}}, agent: bot}}
    users: {{audience: app}}
tools:
  - name: look
    endpoint: $TOOL/look
    permission_level: 1
    user_rate_limit: {{calls_per_hour: 2}}
  - {{name: payroll, endpoint: $TOOL/payroll, permission_level: 1}}
  - {{name: checked, endpoint: $TOOL/checked, permission_level: 1}}
  - name: orders
    endpoint: $TOOL/orders
    permission_level: 1
    input_schema: {{customer: string, shop: string, page: optional_integer}}
    fill: {{customer: user.id, shop: user.claims.shop}}
  - name: cancel
    endpoint: $TOOL/cancel
    permission_level: 4
    after_approval: run
    fill: {{customer: user.id}}
    rollback: {{tool: reopen}}
  - name: reopen
    endpoint: $TOOL/reopen
    permission_level: 4
    input_schema: {{customer: string}}
    fill: {{customer: user.id}}
agents:
  - {{name: bot, level: 2, tools: [look, payroll, checked, orders, cancel]}}
  - name: strict
    level: 2
    tools: payroll
    require_user: true
    per_user: {{max_calls_per_day: 1}}
policy:
  - {{rule: hr, action: deny, condition: {{tool: payroll, when: "!('hr' in user.claims.groups)"}}}}
  - {{rule: no-mail, action: deny, condition: {{data_contains: email}}}}
checks:
  - {{name: dlp, url: $TOOL/dlp, condition: {{tool: checked}}}}
tests:
  - {{name: a, agent: bot, tool: payroll, user: {{id: x, claims: {{groups: [hr]}}}}, expect: allow}}
  - {{name: other, agent: bot, tool: payroll, user: x, expect: deny}}
  - {{name: nobody, agent: strict, tool: payroll, expect: ERR701}}
"""


@pytest.fixture
async def gateway(embedded_lab):
    write_keys(embedded_lab)
    return await embedded_lab.start(POLICY)


async def opened(gateway, user, **more):
    body = {"agents": ["bot"], **({"user": user} if user else {}), **more}
    return await gateway.post("/v1/tasks", body, token=gateway.operator("orchestrator"))


async def test_a_user_comes_from_a_listed_issuer_or_an_orchestrator_alone(gateway, tool):
    hr = {"groups": ["hr"]}
    assert (await gateway.call("payroll", headers=as_user("u1", **hr))).code == "ok"
    assert (await gateway.call("payroll", headers=as_user("u1", groups=[]))).code == "ERR703"
    assert (await gateway.call("payroll", {"user": {"claims": hr}})).code == "ERR703"
    assert (await gateway.call("payroll", agent="strict")).code == "ERR701"
    for token in (
        "",
        "u1",
        gateway.token("bot"),
        signed("u1", exp=1, **hr),
        signed("u1", aud="maf", **hr),
        signed("u1", iss="https://other.example", **hr),
        signed("pod", **hr),
        signed("u" * 256, **hr),
    ):
        reply = await gateway.call("look", headers={"MAF-User-Token": token})
        assert (reply.code, "MAF-User-Token" in reply.json["detail"]) == ("ERR701", True)

    task = await opened(gateway, {"id": ANA, "claims": hr}, task_id="t")
    token = task.json["tokens"]["bot"]
    assert ANA not in json.dumps(jwt.decode(token, options={"verify_signature": False}))
    assert (await gateway.call("payroll", token=token)).code == "ok"
    assert (await gateway.call("payroll", token=token, headers=as_user(ANA))).code == "ok"
    assert (await gateway.call("payroll", token=token, headers=as_user("bo"))).code == "ERR701"
    for other in ({"id": "bo"}, None):
        assert (await opened(gateway, other, task_id="t")).code == "ERR773"
    nobodys = (await opened(gateway, None)).json["tokens"]["bot"]
    assert (await gateway.call("look", token=nobodys, headers=as_user("bo"))).code == "ERR701"
    assert not any("MAF-User-Token" in seen.headers for seen in tool.seen)


async def test_an_agent_cannot_approve_with_its_users_token(gateway):
    url = f"{gateway.admin_url}/admin/approvals"
    for audience, status in (("maf", 200), ("app", 401), (["app", "maf"], 401)):
        token = signed("ana", aud=audience, groups=["risk"])
        assert (await gateway.send("GET", url, token)).status == status


async def test_limits_count_for_each_user_and_leaving_the_user_out_lifts_none(gateway):
    for headers in (as_user("u1"), as_user("u2"), {}):
        assert await gateway.codes(3, "look", headers=headers) == ["ok", "ok", "ERR741"]
    for name in ("u1", "u2"):
        headers = as_user(name, groups=["hr"])
        assert await gateway.codes(2, "payroll", agent="strict", headers=headers) == [
            "ok",
            "ERR742",
        ]


async def test_a_filled_argument_is_hidden_and_cannot_be_chosen(gateway, tool):
    (listed,) = (t for t in (await gateway.get("/v1/tools")).json["tools"] if t["name"] == "orders")
    assert [*listed["input_schema"]["properties"]] == ["page"]
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert "customer" not in (await gateway.post("/mcp", message)).text

    for user in (ANA, "Zephyrine Okonkwo"):
        tool.answers["/orders"] = {"note": f"for {user}"}
        reply = await gateway.call("orders", {"page": 2}, headers=as_user(user, shop="s1"))
        assert (reply.code, user in reply.text) == ("ok", False)
        assert tool.seen.pop().json == {"page": 2, "customer": user, "shop": "s1"}
        assert user not in json.dumps(await gateway.audit())
    for arguments in ({"customer": "bo"}, {"Customer": "bo"}, {"customer[id]": "bo"}):
        reply = await gateway.call("orders", arguments, headers=as_user(ANA, shop="s1"))
        assert reply.code == "ERR722"
    assert (await gateway.call("orders", headers=as_user(ANA))).code == "ERR703"
    assert (await gateway.call("orders", {"customer": "bo", "shop": "s1"})).code == "ERR703"
    assert not tool.seen


async def test_the_approver_the_audit_lineage_and_a_rollback_know_the_user(gateway, tool):
    for user in (ANA, "u2"):
        held = await gateway.call("cancel", task="t", headers=as_user(user))
        assert [shown["user"] for shown in await gateway.pending()] == [user]
        await gateway.decide(held)
        path, wait = f"/v1/approvals/{held.json['approval_id']}", {"Prefer": "wait=10"}
        assert (await gateway.get(path, headers=as_user("u3"))).code == "ERR772"
        assert (await gateway.get(path)).code == "ERR772"
        polled = await gateway.get(path, headers=as_user(user) | wait)
        assert polled.json["run"]["outcome"] == "succeeded"
    records = await gateway.audit(user=ANA)
    assert [r.get("action") or r["kind"] for r in records] == ["call", "approve", "intent", "call"]
    assert records[0]["user"].startswith("<EMAIL_")
    assert records == await gateway.audit(user=records[0]["user"])
    steps = (await gateway.admin("POST", "/admin/lineage", {"value": ANA})).json["steps"]
    assert {(s["kind"], s["user"]) for s in steps} == {
        (kind, records[0]["user"]) for kind in ("user", "argument")
    }

    assert "bot for u2" in (await gateway.roll_back("t")).json["detail"]
    assert (await gateway.roll_back("t", user=ANA)).json["status"] == "complete"
    assert [(seen.path, seen.json["customer"]) for seen in tool.seen] == [
        ("/cancel", ANA),
        ("/cancel", "u2"),
        ("/reopen", ANA),
    ]
    assert ANA not in json.dumps(await gateway.audit())


async def test_a_custom_check_gets_the_user_masked(gateway, tool):
    tool.answers["/dlp"] = {"decision": "allow"}
    await gateway.call("checked", headers=as_user(ANA, email=ANA, groups=["hr"]))
    user = tool.seen[0].json["user"]
    assert (user["claims"]["groups"], ANA in json.dumps(user)) == (["hr"], False)


@pytest.mark.slow
async def test_the_offline_tools_know_users(embedded_lab, gateway):
    for user in (ANA, "u2"):
        await gateway.codes(3, "look", headers=as_user(user))
        await gateway.call("payroll", headers=as_user(user, groups=["hr"]))
    policy = str(embedded_lab.policy.parent)
    assert (await embedded_lab.command("test", policy))[0] == 0
    asked = "--agent", "bot", "--tool", "payroll", "--user", '{"id":"x","claims":{"groups":["hr"]}}'
    assert "Decision: allow" in (await embedded_lab.command("explain", policy, *asked))[1]
    _, output = await embedded_lab.command("simulate", policy, "--json")
    report = json.loads(output)
    assert (report["unchanged"], [found["calls"] for found in report["cannot_judge"]]) == (6, [2])


@pytest.mark.parametrize(
    ("issuers", "message"),
    [
        ("{issuer: 'https://a.example'}", "add one"),
        ("{issuer: 'https://a.example', map: {claims: {a: b}, role: admin}}", "audience"),
        (
            "{issuer: 'https://a.example', audience: x, map: {claims: {a: b}, role: admin},"
            " users: {audience: x}}",
            "another audience",
        ),
        (
            "{issuer: 'https://a.example', users: {audience: x}},"
            "{issuer: 'https://b.example', users: {audience: x, id_prefix: 'b:'}}",
            "id_prefix",
        ),
    ],
)
def test_issuers_that_could_be_confused_do_not_load(tmp_path, issuers, message):
    (tmp_path / "p.yaml").write_text(f"identity: [{issuers}]\nagents: [{{name: a, level: 1}}]")
    with pytest.raises(PolicyError, match=message):
        load_policy(tmp_path)
