"""Who may decide a held call: groups and claims, and the user for whom the call is made."""

import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.tokens import Role
from tests.support.issuer import ISSUER, as_user, signed, write_keys

IDENTITY = f"""
identity:
  - issuer: {ISSUER}
    jwks_file: keys.json
    audience: maf
    name_claim: nick
    user_id_claim: sub
    users: {{audience: app}}
    map:
      - {{claims: {{groups: staff}}, role: approver}}
      - {{claims: {{kind: robot}}, agent: bot}}
"""
POLICY = """
tools:
  - name: wire
    endpoint: $TOOL/wire
    permission_level: 4
    approvers: [tom, group:risk, {claims: {org.unit: [treasury, tax]}}]
    approvals_required: 2
  - {name: buy, endpoint: $TOOL/buy, permission_level: 4, self_approval: confirm, approvers: li}
  - name: lend
    endpoint: $TOOL/lend
    permission_level: 4
    self_approval: confirm
    approvals_required: 2
  - {name: bonus, endpoint: $TOOL/bonus, permission_level: 4, self_approval: Forbid}
agents:
  - {name: bot, level: 2, tools: [wire, buy, lend, bonus], require_user: true}
"""
MIA = "mia@example.com"


def person(sub, *groups, **claims):
    return signed(sub, **{"aud": "maf", "nick": sub, "groups": groups} | claims)


@pytest.fixture
async def gateway(embedded_lab):
    write_keys(embedded_lab)
    gateway = await embedded_lab.start(POLICY + IDENTITY)

    async def ask(token, path=""):
        method = "POST" if path.endswith(("approve", "reject")) else "GET"
        return await gateway.send(method, f"{gateway.admin_url}/admin/approvals{path}", token)

    async def hold(tool, user, **claims):
        held = await gateway.call(tool, {}, headers=as_user(user, **claims))
        return f"/{held.json['approval_id']}"

    gateway.ask, gateway.hold = ask, hold
    return gateway


async def test_groups_and_claims_name_approvers_and_nobody_counts_twice(gateway):
    held = await gateway.hold("wire", "u1")
    for token, code in [
        (person("zed", "staff"), "ERR771"),
        (person("zed", "risk"), "ERR772"),
        (gateway.operator("admin", "group:risk"), "ERR771"),
        (person("ana", "staff", "risk", email="ana@corp.example"), "ok"),
        (person("ana", "staff", "risk", nick="renamed"), "ERR773"),
        (person("ana2", "staff", "risk", nick=" ANA"), "ERR773"),
        (person("ana3", "staff", "risk", email="Ana@corp.example"), "ERR773"),
        (person("li", "staff", org={"unit": "tax"}), "ok"),
    ]:
        assert (await gateway.ask(token, f"{held}/approve")).code == code
    done = await gateway.call("wire", {}, headers=as_user("u1"))
    assert (await gateway.record(done))["approvers"] == ["ana", "li"]


async def test_a_user_confirms_their_own_calls_alone_and_not_with_the_agents_token(gateway):
    own, others = await gateway.hold("buy", MIA), await gateway.hold("buy", "u2")
    unconfirmable, mia = await gateway.hold("wire", MIA), person(MIA)
    for token in (signed(MIA), signed(MIA, aud=["app", "maf"]), person(MIA, kind="robot")):
        assert (await gateway.ask(token, f"{own}/approve")).code == "ERR701"

    (shown,) = (await gateway.ask(mia)).json["approvals"]
    assert (f"/{shown['id']}", shown["user"], shown["masked"]) == (own, MIA, False)
    for held in (others, unconfirmable):
        for verb in ("", "/approve", "/reject"):
            assert (await gateway.ask(mia, held + verb)).code == "ERR772"
    for path in ("audit", "agents", "tools", "policy", "calls/unknown"):
        assert (await gateway.send("GET", f"{gateway.admin_url}/admin/{path}", mia)).status == 403
    assert (await gateway.post("/v1/tasks", {"agents": ["bot"]}, token=mia)).status == 403

    assert (await gateway.ask(mia, f"{own}/approve")).json["status"] == "approved"
    assert (await gateway.call("buy", {}, headers=as_user(MIA))).code == "ok"
    assert (await gateway.ask(person("li", "staff"), f"{others}/approve")).code == "ok"
    assert MIA not in str(await gateway.audit())

    twice = await gateway.hold("lend", MIA)
    for token, code in [
        (mia, "ok"),
        (person(MIA, "staff", nick="mia"), "ERR773"),
        (gateway.operator("approver", "mia"), "ERR771"),
        (person("li", "staff"), "ok"),
    ]:
        assert (await gateway.ask(token, f"{twice}/approve")).code == code


async def test_an_orchestrator_passes_on_the_answer_of_its_tasks_user(gateway):
    host = gateway.operator("orchestrator", "shop")
    opening = {"agents": ["bot"], "task_id": "t1", "user": {"id": MIA}}
    bot = (await gateway.post("/v1/tasks", opening, token=host)).json["tokens"]["bot"]

    async def hold(tool, **options):
        held = await gateway.call(tool, {}, **options)
        return f"/v1/tasks/t1/approvals/{held.json['approval_id']}"

    held = await hold("buy", token=bot)
    assert (await gateway.get(held, token=host)).json["user"] == MIA
    for path, token, user, code in [
        (held, bot, MIA, "ERR701"),
        (held, gateway.operator("admin"), MIA, "ERR771"),
        (held, host, "u2", "ERR772"),
        (held.replace("t1", "t2"), host, MIA, "ERR772"),
        (await hold("wire", token=bot), host, MIA, "ERR772"),
        (await hold("buy", task="t1", headers=as_user(MIA)), host, MIA, "ERR772"),
        (held, host, MIA, "ok"),
    ]:
        assert (await gateway.get(path, token=token)).code == (code if user == MIA else "ok")
        assert (await gateway.post(f"{path}/approve", {"user": user}, token=token)).code == code
    record = await gateway.record(await gateway.call("buy", {}, token=bot))
    assert (record["decision"], record["approvers"]) == ("allow", [record["user"]])


async def test_forbidding_refuses_the_user_and_whoever_may_be_the_user(gateway):
    held = await gateway.hold("bonus", "u1", email="ana@corp.example")

    def own_token(name, user_id=None):
        return gateway.tokens.for_operator(name, Role.ADMIN, 60, user_id)

    for token in (
        person("u1", "staff", nick="ana"),
        person("pairwise", "staff", email="ANA@corp.example"),
        own_token("anyone"),
        own_token("anyone", "u1"),
        own_token("ana@corp.example", "u9"),
    ):
        assert (await gateway.ask(token, held)).json["cannot_approve"]
        assert (await gateway.ask(token, f"{held}/approve")).code == "ERR771"
    assert (await gateway.ask(person("u1"), f"{held}/approve")).code == "ERR772"
    assert (await gateway.ask(own_token("li", "u2"), f"{held}/approve")).code == "ok"
    assert (await gateway.ask(person("u1", "staff"), f"{held}/reject")).code == "ok"


async def test_equal_ids_of_two_issuers_are_not_one_user(embedded_lab, gateway):
    other = IDENTITY.replace(ISSUER, "https://b.example").replace(
        "    users: {audience: app}\n", ""
    )
    policy = POLICY.replace("group:risk, {claims: {org.unit: [treasury, tax]}}", "li")
    await embedded_lab.reload(gateway, policy + IDENTITY + other.removeprefix("\nidentity:\n"))
    held = await gateway.hold("buy", "7")
    assert (await gateway.ask(person("7", iss="https://b.example"), held)).code == "ERR701"
    assert (await gateway.ask(person("7"), held)).code == "ok"


SECOND = "  - {issuer: 'https://b.example', audience: maf, map: {claims: {sub: a}, role: admin}}"
NO_ID = IDENTITY.replace("    user_id_claim: sub\n", "")


@pytest.mark.parametrize(
    ("keys", "identity", "said"),
    [
        ("approvers: [group:risk]", "", "error: a group or claim can never match"),
        ("approvers: [ana, {claims: {a: b}}]", "", "error: a group or claim can never match"),
        ("approvers: [ana, group:risk]", "", "warning: a group or claim can never match"),
        ("approvers: [' ']", "", "error: an empty name"),
        ("approvers: ['ana, li']", "", "warning: 'ana, li' is read as one"),
        ("approvers: [{claims: {kind: robot}}]", IDENTITY, "maps these claims to an agent"),
        ("approvers: [{group: a, issuer: x}]", IDENTITY, "error: unknown issuer"),
        ("approvers: [{grop: a}]", IDENTITY, "did you mean 'group'"),
        ("approvers: [{name: a, group: b}]", IDENTITY, "write one of these"),
        ("approvers: [group: risk]", IDENTITY + SECOND, "error: several issuers"),
        ("approvers: [{claims: {sub: b}}]", f"identity:\n{SECOND}", "maps other people"),
        ("approvers: {claims: {sub: a}}, approvals_required: 2", IDENTITY, "at least 2"),
        ("self_approval: forbid", IDENTITY, "error: 'bot' could get round this"),
        ("self_approval: forbid", NO_ID, "cannot be told from users"),
    ],
)
def test_approvers_who_cannot_exist_are_reported(tmp_path, keys, identity, said):
    tools = f"tools: [{{name: pay, endpoint: 'https://x.example', permission_level: 4, {keys}}}]"
    agents = "agents: [{name: bot, level: 2, tools: [pay]}]"
    (tmp_path / "policy.yaml").write_text(f"{tools}\n{agents}\n{identity}")
    try:
        found = [f"warning: {w.message}" for w in load_policy(tmp_path, resolve=False).warnings]
    except PolicyError as invalid:
        found = [f"error: {error.message}" for error in invalid.errors]
    assert said in "\n".join(found)
