import asyncio
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from maf_gateway.keys import Keyring
from maf_gateway.tokens import Role, Tokens

PAGES = ["calls", "calls/x", "task?id=t", "unknown", "lineage", "policy"]
OPEN_TO_APPROVERS = [
    "overview",
    "approvals?view=list",
    "approvals",
    "approvals/news",
    "agents",
    "agents/bot",
    "tools",
    "tools/pay",
]


async def actions(gateway):
    records = await gateway.audit(kind="action")
    return [(r["action"], r.get("operator"), r["decision"]) for r in records]


async def test_a_session_is_known_to_every_replica_and_ends_on_all(
    shared_lab, policy, console_client
):
    one, other = await shared_lab.start(policy), await shared_lab.start()
    ana = await console_client(one)
    ana.gateway = other
    assert (await ana.get("agents")).status == 200
    assert "Max-Age=0" in (await ana.post("sign-out")).headers["Set-Cookie"]
    ana.gateway = one
    assert (await ana.get("agents")).status == 401
    assert await actions(one) == [("sign_in", "ana", "allow"), ("sign_out", "ana", "allow")]


async def test_the_cookie_is_no_token_and_a_token_is_no_cookie(embedded, console_client):
    ana, token = await console_client(embedded, None), embedded.operator()
    cookie = (await ana.sign_in(f" Bearer {token[:40]}\r\n{token[40:]}\n")).headers["Set-Cookie"]
    assert cookie.split("; ")[1:] == ["HttpOnly", "Path=/console", "SameSite=Lax"]
    url, value = f"{embedded.admin_url}/admin/agents", ana.cookie.partition("=")[2]
    assert (await embedded.send("GET", url, value, None, {"Cookie": ana.cookie})).code == "ERR701"
    assert (await embedded.send("GET", url, None, None, {"Cookie": ana.cookie})).code == "ERR701"
    assert (await embedded.get("/console/agents", headers={"Cookie": ana.cookie})).status == 404
    ana.cookie = f"maf_console={token}"
    assert (await ana.send("GET", "agents", Authorization=f"Bearer {token}")).status == 401


async def test_behind_a_proxy_that_ends_tls_the_cookie_is_secure(embedded, console_client):
    browser = {"Origin": "https://maf.example", "Sec-Fetch-Site": "same-origin"}
    reply = await (await console_client(embedded, None)).sign_in(embedded.operator(), browser)
    assert "; Secure" in reply.headers["Set-Cookie"]


async def test_only_a_persons_live_token_signs_in(embedded, console_client):
    stranger = await console_client(embedded, None)
    for token, status, said in (
        ("", 401, "no token"),
        ("nonsense ü", 401, "no token"),
        (Tokens(Keyring("s" * 32)).for_operator("a", Role.ADMIN, 9), 401, "own folder as --state"),
        (embedded.operator()[:-3], 401, "cut short"),
        (embedded.token("bot"), 401, "not an operator's token"),
        (embedded.tokens.for_operator("ana", Role.ADMIN, -5), 401, "expired"),
        (embedded.operator("orchestrator"), 403, "needs the role approver or auditor"),
    ):
        reply = await stranger.sign_in(token)
        assert (reply.status, "Set-Cookie" in reply.headers) == (status, False)
        assert said in reply.words
    assert [decision for _, _, decision in await actions(embedded)] == ["deny"] * 7
    assert (await stranger.sign_in("x" * 70_000)).status == 413
    assert (await stranger.send("POST", "sign-in", b"token=%ff")).status == 400


async def test_a_session_ends_with_its_token(embedded, console_client, monkeypatch):
    ana, later = await console_client(embedded), time.time() + 3601
    monkeypatch.setattr("maf_gateway.tokens.time", SimpleNamespace(time=lambda: later))
    reply = await ana.post("agents/bot/stop")
    assert (reply.status, "nothing was done" in reply.words) == (401, True)


async def test_sign_in_leads_back_to_a_page_of_the_console_and_nowhere_else(
    embedded, console_client
):
    ana, home = await console_client(embedded, None), "/console/"
    assert 'name="next" value="/console/calls?tool=pay"' in (await ana.get("calls?tool=pay")).text
    for wanted in ("/console/calls?tool=pay", "/console/tools/a.b"):
        assert (await ana.sign_in(embedded.operator(), next=wanted)).headers["Location"] == wanted
    for wanted in (
        "https://shop.example/console/calls",
        "//shop.example",
        "/\\shop.example",
        "/console/..//shop.example",
        "/console/calls/..",
        "/console/calls?a\r\nSet-Cookie: a=b",
        "/admin/audit",
    ):
        assert (await ana.sign_in(embedded.operator(), next=wanted)).headers["Location"] == home
    root = await embedded.send("GET", f"{embedded.admin_url}/", allow_redirects=False)
    assert root.headers["Location"] == home


async def test_each_role_gets_its_pages_and_no_link_to_the_rest(embedded, console_client):
    await embedded.call("pay", {"amount": 500}, agent="clerk", task="t")
    stranger = await console_client(embedded, None)
    approver, auditor = (
        await console_client(embedded, "approver"),
        await console_client(embedded, "auditor"),
    )
    for page in PAGES + OPEN_TO_APPROVERS:
        replies = await asyncio.gather(*(who.get(page) for who in (stranger, approver, auditor)))
        wanted = [401, 403 if page in PAGES else 200, 404 if page == "calls/x" else 200]
        assert [reply.status for reply in replies] == wanted, page
        assert not re.search(r'href="/console/(calls|task|lineage|policy)', replies[1].text)
        assert not re.search(r">(Approve|Stop|Disable|Preview the rollback)<", replies[2].text)
        for reply in replies:
            assert reply.headers["Cache-Control"] == "no-store"
            assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
            assert "unsafe" not in reply.headers["Content-Security-Policy"]


@pytest.fixture
async def forms(embedded, tool):
    """Each action's path and fields, and a role that may not take it."""
    held = await embedded.call("pay", {"amount": 500}, agent="clerk")
    await embedded.call("pay", {"amount": 5}, task="t")
    tool.answers["/pay"] = tool.drop
    lost = await embedded.call("pay", {"amount": 6})
    rollback = {"label": "t", "task_id": "t", "owner": "bot", "confirmed": "yes"}
    return {
        "approve": (f"approvals/{held.json['approval_id']}/approve", {}, "auditor"),
        "reject": (f"approvals/{held.json['approval_id']}/reject", {}, "auditor"),
        "resolve": ("unknown", {"call_id": lost.id, "outcome": "happened"}, "auditor"),
        "rollback": ("task", rollback, "auditor"),
        "lineage": ("lineage", {"value": "mia@example.com"}, "approver"),
        "stop": ("agents/bot/stop", {}, "approver"),
        "restore": ("agents/bot/restore", {}, "auditor"),
        "disable": ("tools/pay/disable", {}, "auditor"),
        "enable": ("tools/pay/enable", {}, "approver"),
    }


async def test_every_action_needs_its_role_and_is_audited_either_way(
    embedded, console_client, forms
):
    people = {
        role: await console_client(embedded, role, role)
        for role in ("approver", "auditor", "admin")
    }
    for action, (path, fields, lacking) in forms.items():
        assert (await people[lacking].post(path, **fields)).status == 403
        assert (await people["admin"].submit(path, **fields)).status == 200
        assert (await actions(embedded))[-2:] == [
            (action, lacking, "deny"),
            (action, "admin", "allow"),
        ]
    assert {r["door"] for r in await embedded.audit(kind="action") if "operator" in r} == {
        "console"
    }


async def test_no_form_is_taken_without_its_key_or_from_another_site(
    embedded, console_client, forms
):
    ana, other = await console_client(embedded), await console_client(embedded, name="li")
    before = len(await actions(embedded))
    for path, fields, _ in [*forms.values(), ("sign-out", {}, None)]:
        for reply in (
            await ana.post(path, form_key="", **fields),
            await ana.post(path, form_key="ü", **fields),
            await ana.post(path, form_key=other.form_key, **fields),
            await ana.post(path, {"Sec-Fetch-Site": "same-site"}, **fields),
            await ana.post(path, {"Origin": embedded.url}, **fields),
        ):
            assert reply.status == 403
    assert set((await actions(embedded))[before:]) == {("submit_form", "ana", "deny")}
    assert (await ana.sign_in(embedded.operator(), {"Origin": "null"})).status == 403
    assert (await ana.get("agents/bot/stop")).status == 404
    assert (await ana.post("agents/bot/stop", {"Origin": embedded.admin_url})).status == 303


def test_a_gateway_starts_without_loading_the_templates():
    script = "import sys, maf_gateway.cli, maf_gateway.server; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


async def test_a_long_token_of_another_issuer_signs_in_while_policy_maps_it(
    embedded_lab, console_client, tool
):
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    tool.answers["/keys"] = {"keys": [public | {"kid": "k"}]}
    policy = """
    agents: [{name: bot, level: 1}]
    identity:
      - issuer: $TOOL
        jwks_url: $TOOL/keys
        audience: maf
        map: [{claims: {groups: risk}, role: auditor}]
    """
    gateway = await embedded_lab.start(policy)
    claims = {"iss": tool.url, "aud": "maf", "sub": "ana", "exp": time.time() + 600}
    groups = {"groups": ["risk", *(f"group-{n}" for n in range(1000))]}
    ana = await console_client(gateway, None)
    await ana.sign_in(jwt.encode(claims | groups, key, "ES256", {"kid": "k"}))
    assert (await ana.get("calls")).status == 200
    await embedded_lab.reload(gateway, policy.replace("risk", "audit"))
    assert (await ana.get("calls")).status == 401
