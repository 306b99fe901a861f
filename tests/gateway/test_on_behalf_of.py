"""Upstreams that act for the end user: token exchange, and signed assertions."""

import asyncio
import base64
import json
import random
import secrets
import textwrap
from urllib.parse import parse_qsl, quote

import jwt
import pytest
from aiohttp import web

from maf_gateway import mcp_protocol as mcp
from maf_gateway.upstreams.echoes.user_tokens import spellings_in
from maf_gateway.upstreams.mcp import user_sessions
from maf_gateway.upstreams.mcp.pinning import pin_of
from tests.support import issuer, mock_model
from tests.support.issuer import as_user
from tests.support.lab import eventually

CLIENT = "token_url: $TOOL/token, client_id: maf, client_secret: planted-client-secret"
EXCHANGE = f"{{{CLIENT}, grant: token_exchange, audience: crm}}"
WHO = {"name": "who", "inputSchema": {"type": "object"}}
POLICY = f"""
identity: [{issuer.USERS}]
models:
  - {{name: m, base_url: $TOOL/v1, oauth: {EXCHANGE}}}
mcp_servers:
  - {{name: s, url: $TOOL/mcp, stateless: false, oauth: {EXCHANGE}}}
tools:
  - {{name: who, permission_level: 1, mcp: {{server: s, tool: who, pin: "{pin_of(WHO)}"}}}}
  - {{name: crm, endpoint: $TOOL/crm, permission_level: 1, pii: "off", oauth: {EXCHANGE}}}
  - {{name: logs, endpoint: $TOOL/logs, permission_level: 1, pii: "off"}}
  - name: profile
    endpoint: $TOOL/profile
    method: GET
    permission_level: 1
    redirect_hosts: [127.0.0.1:$PORT]
    user_assertion: {{audience: shop, claims: [groups, absent]}}
  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    after_approval: run
    snapshot: {{tool: profile}}
    rollback: {{tool: pay}}
    user_assertion: {{audience: login}}
    oauth: {{{CLIENT}, grant: token_exchange, subject_token: assertion}}
agents:
  - {{name: bot, level: 4, tools: [who, crm, logs, profile, pay], models: [m]}}
"""


class TokenEndpoint:
    def __init__(self, tool):
        self.asked, self.owners, self.statuses = [], {}, {}
        tool.answers["/token"] = self._answer

    async def _answer(self, seen):
        self.asked.append(form := dict(parse_qsl(seen.body.decode())))
        user = jwt.decode(form["subject_token"], options={"verify_signature": False})["sub"]
        await asyncio.sleep(0.02)
        if status := self.statuses.get(user):
            return web.json_response({"error": "invalid_request"}, status=status)
        token = form["subject_token"] if user == "mirrored" else secrets.token_urlsafe(32)
        self.owners[f"Bearer {token}"] = user
        return {"access_token": token, "token_type": "Bearer", "expires_in": 300}

    def user_of(self, seen):
        return self.owners[seen.headers["Authorization"]]


@pytest.fixture
async def scene(embedded_lab):
    lab = embedded_lab
    issuer.write_keys(lab)
    gateway = await lab.start(POLICY.replace("$PORT", str(lab.tool.port)))
    return gateway, lab.tool, TokenEndpoint(lab.tool)


async def task_for(gateway, user, task_id):
    body = {"agents": ["bot"], "task_id": task_id, "user": user}
    opened = await gateway.post("/v1/tasks", body, token=gateway.operator("orchestrator"))
    return opened.json["tokens"]["bot"]


async def test_each_user_gets_a_token_of_their_own_by_one_exchange(scene):
    gateway, tool, login = scene
    agent, users = gateway.token("bot"), {name: as_user(name) for name in ("ana", "bo")}

    def call(name, headers=None):
        return gateway.call("crm", {"for": name}, token=agent, headers=headers or users[name])

    assert {r.code for r in await asyncio.gather(*map(call, ["ana", "bo"] * 10))} == {"ok"}
    assert all(login.user_of(seen) == seen.json["for"] for seen in tool.at("/crm"))
    assert len(login.asked) == 2
    assert {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": users["ana"]["MAF-User-Token"],
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "audience": "crm",
    } in login.asked
    sent = repr([dict(seen.headers) for seen in tool.at("/crm")])
    assert not any(own in sent for own in (agent, *(u["MAF-User-Token"] for u in users.values())))

    renewed = as_user("ana", jti="2")
    await call("ana", renewed)
    assert len(login.asked) == 2
    await call("ana", as_user("ana", scope="less"))
    assert len(login.asked) == 3
    await gateway.admin("POST", "/admin/tokens/revoke", {"token": users["ana"]["MAF-User-Token"]})
    await call("ana", renewed)
    assert len(login.asked) == 4

    tool.answers["/crm"] = tool.status(401)
    assert (await call("bo")).json["disposition"] == "retry"
    del tool.answers["/crm"]
    assert ((await call("bo")).code, len(login.asked)) == ("ok", 5)


async def test_without_a_token_for_the_user_nothing_is_sent(scene):
    gateway, tool, login = scene
    login.statuses = {"refused": 400, "unlucky": 503}
    stated = await task_for(gateway, {"id": "ana"}, "t")
    for name in ("crm", "who", "profile", "pay"):
        assert (await gateway.call(name)).code == "ERR703"
    assert (await gateway.call("crm", token=stated)).code == "ERR703"
    assert await gateway.codes(8, "crm", headers=as_user("refused")) == ["ERR703"] * 8
    assert await gateway.codes(8, "crm", headers=as_user("unlucky")) == ["ERR762"] * 8
    assert (await gateway.call("crm", headers=as_user("mirrored"))).code == "ERR762"
    assert {seen.path for seen in tool.seen} == {"/token"}
    assert (await gateway.call("crm", token=stated, headers=as_user("ana"))).code == "ok"


async def test_a_users_token_never_comes_back(scene):
    gateway, tool, login = scene

    def echo(seen):
        header = seen.headers["Authorization"]
        forms = [header, base64.b64encode(header.encode()).decode(), header.encode().hex()]
        return {
            "forms": forms if seen.json["filler"] else forms[:1],
            "filler": "plain words " * seen.json["filler"],
        }

    tool.answers["/crm"] = echo
    tool.answers["/logs"] = lambda _: [f"auth={h.replace(' ', '%20')}&x" for h in login.owners]
    tool.answers["/v1/chat/completions"] = lambda seen: mock_model.completion(
        seen, seen.headers["Authorization"]
    )
    for number in range(36):
        reply = await gateway.call(
            "crm", {"filler": 0 if number else 40_000}, headers=as_user(f"u{number}")
        )
        assert all("<SECRET>" in form for form in reply.json["forms"])
        assert number or reply.json["filler"] == "plain words " * 40_000
    assert (await gateway.call("logs")).json == ["auth=Bearer%20<SECRET>&x"] * 36

    prompt = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    reply = await gateway.post("/v1/chat/completions", prompt, headers=as_user("ana"))
    chunks = [json.loads(line[6:]) for line in reply.text.split("\n") if line[:7] == "data: {"]
    text = "".join(c["delta"].get("content") or "" for one in chunks for c in one["choices"])
    assert login.user_of(tool.at("/v1/chat/completions")[0]) == "ana"
    assert text.endswith("SECRET>")
    assert len(text) < len("Bearer <SECRET>") + 4
    audit = json.dumps(await gateway.audit())
    assert not any(header.removeprefix("Bearer ") in audit for header in login.owners)


async def test_an_assertion_serves_a_stated_user_a_queued_run_a_snapshot_and_an_undo(scene):
    gateway, tool, login = scene
    keys = jwt.PyJWKClient(f"{gateway.url}/.well-known/jwks.json")

    async def verified(token, audience):
        key = await asyncio.to_thread(keys.get_signing_key_from_jwt, token)
        return jwt.decode(token, key, ["ES256"], audience=audience, issuer="maf-gateway")

    user = {"id": "ana", "claims": {"groups": ["staff"], "salary": 1}}
    held = await gateway.call("pay", token=await task_for(gateway, user, "t"))
    await gateway.decide(held)
    await eventually(lambda: tool.at("/pay"))
    assertion = tool.at("/profile")[0].headers["MAF-User-Assertion"]
    claims = await verified(assertion, "shop")
    assert claims.pop("exp") - claims.pop("iat") <= 65
    usual = {"iss": "maf-gateway", "aud": "shop", "act": {"sub": "bot"}}
    assert claims == usual | {"sub": "ana", "groups": ["staff"]}
    assert (await gateway.call("logs", token=assertion)).code == "ERR701"

    url, admin = f"{gateway.admin_url}/admin/tasks/t/rollback", gateway.operator()
    assert (await gateway.send("POST", url, admin, {}, as_user("bo"))).json["status"] == "complete"
    assert [login.user_of(seen) for seen in tool.at("/pay")] == ["ana", "ana"]
    assert (await verified(login.asked[0]["subject_token"], "login"))["sub"] == "ana"
    assert "MAF-User-Assertion" not in tool.at("/pay")[0].headers

    elsewhere = {"Location": f"http://127.0.0.1:{tool.port}/elsewhere"}
    tool.answers["/profile"] = lambda _: web.Response(status=302, headers=elsewhere)
    forged = as_user("bo") | {"MAF-User-Assertion": assertion}
    assert (await gateway.call("profile", headers=forged)).code == "ok"
    sent = tool.at("/profile")[-1].headers["MAF-User-Assertion"]
    assert (await verified(sent, "shop"))["sub"] == "bo"
    assert "MAF-User-Assertion" not in tool.at("/elsewhere")[0].headers


async def test_an_mcp_session_is_one_users(scene, monkeypatch):
    gateway, tool, login = scene
    sessions, deleted = {}, []

    def server(seen):
        user, session = login.user_of(seen), seen.headers.get(mcp.SESSION)
        if user == "outsider":
            return web.Response(status=403)
        sessions.setdefault(session := session or secrets.token_hex(8), set()).add(user)
        deleted.extend([user] * (seen.method == "DELETE"))
        if seen.method != "POST" or "id" not in seen.json:
            return web.Response(status=405 if seen.method == "GET" else 202)
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [] if user == "guest" else [WHO]},
            "tools/call": {"content": [], "structuredContent": {"user": user}},
        }[seen.json["method"]]
        reply = {"jsonrpc": "2.0", "id": seen.json["id"], "result": result}
        return web.json_response(reply, headers={mcp.SESSION: session})

    tool.answers["/mcp"] = server
    names = ["ana", "bo"] * 5
    replies = await asyncio.gather(*(gateway.call("who", headers=as_user(n)) for n in names))
    assert [reply.json["user"] for reply in replies] == names
    assert sorted(map(sorted, sessions.values())) == [["ana"], ["bo"]]
    assert [form["resource"] for form in login.asked] == [f"{tool.url}/mcp"] * 2

    assert (await gateway.call("who", headers=as_user("guest"))).code == "ERR713"
    assert await gateway.codes(8, "who", headers=as_user("outsider")) == ["ERR703"] * 8
    assert (await gateway.call("who", headers=as_user("bo"))).code == "ok"

    monkeypatch.setattr(user_sessions, "SESSIONS_A_SERVER", 4)
    assert (await gateway.call("who", headers=as_user("cy"))).json == {"user": "cy"}
    await eventually(lambda: deleted == ["ana"])
    assert all(len(users) == 1 for users in sessions.values())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (", subject_token: assertion", "", "after its approval, when 'pay' would need the user's"),
        ("rollback: {tool: pay}", "rollback: {tool: who}", "for an undo, 'who' would need"),
        ("snapshot: {tool: profile}", "snapshot: {tool: crm}", "when 'crm' would need"),
        ("    user_assertion: {audience: login}\n", "", "add the 'user_assertion'"),
        ("grant: token_exchange, subject", "subject", "this is for 'grant: token_exchange'"),
        ("audience: login", "audience: login, header: authorization", "cannot be set here"),
        ("[groups, absent]", "[sub]", "'sub' cannot be copied"),
    ],
)
async def test_a_policy_that_could_never_work_is_refused(embedded_lab, old, new, words):
    issuer.write_keys(embedded_lab)
    with pytest.raises(Exception, match=words):
        await embedded_lab.start(POLICY.replace("$PORT", "1").replace(old, new))


def test_a_users_token_is_found_in_each_spelling():
    rng = random.Random(18)
    for size in (8, 12, 24, 32, 48):
        token = base64.b64encode(rng.randbytes(size)).decode()
        encoded = [base64.b64encode(b"x" * shift + token.encode()).decode() for shift in range(3)]
        encoded.append(token.encode().hex().upper())
        wrapped = ["\r\n".join(textwrap.wrap(form, rng.choice([20, 64, 76]))) for form in encoded]
        for form in (token, quote(token, safe=""), token.replace("/", "\\/"), *encoded, *wrapped):
            found = spellings_in(json.dumps(form).encode(), token)
            assert any(one.exact.subn("", form)[1] for one in found), form
        assert not list(spellings_in(b'"plain words, 12345678"', token))
