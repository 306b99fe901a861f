"""Revoking one token, or all of a subject's."""

import asyncio
import base64
import json
import time

import aiohttp
import jwt
import pytest

from maf_gateway.keys import Keyring
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export
from tests.support import issuer, mock_model
from tests.support.lab import SECRET, eventually

POLICY = f"""
identity:
  - issuer: {issuer.ISSUER}
    jwks_file: keys.json
    audience: maf
    users: {{audience: app}}
    map:
      - {{claims: {{sub: pod}}, agent: bot}}
      - {{claims: {{groups: audit}}, role: auditor}}
models:
  - {{name: m, base_url: $TOOL/v1}}
tools:
  - {{name: look, endpoint: $TOOL/look, permission_level: 3, effect: read, service: s}}
  - {{name: pay, endpoint: $TOOL/pay, permission_level: 4}}
  - {{name: wire, endpoint: $TOOL/wire, permission_level: 4, after_approval: run}}
agents:
  - {{name: bot, level: 4, tools: [look, pay, wire], models: [m]}}
  - {{name: free, level: 5, tools: [look, pay]}}
"""
EMAIL = "ana.lima@example.org"
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


async def start(lab):
    issuer.write_keys(lab)
    return await lab.start(POLICY)


async def revoke(gateway, **what):
    return await gateway.admin("POST", "/admin/tokens/revoke", what)


async def code(gateway, token=None, user=None):
    headers = {"MAF-User-Token": user} if user else {}
    return (await gateway.call("look", token=token, headers=headers)).code


async def task_token(gateway, orchestrator, **more):
    opened = await gateway.post("/v1/tasks", {"agents": ["bot"], **more}, token=orchestrator)
    return opened.json["tokens"]["bot"]


def as_released(name):
    keys = Keyring(SECRET).current
    claims = {"iss": "maf-gateway", "aud": "maf:agent", "sub": name, "exp": int(time.time()) + 600}
    return jwt.encode(claims, keys.token, "HS256", headers={"kid": keys.id})


def with_other_signature(token):
    """If (r, s) is an ECDSA signature, so is (r, -s)."""
    signed, _, signature = token.rpartition(".")
    raw = base64.urlsafe_b64decode(signature + "==")
    other = raw[:32] + (P256_ORDER - int.from_bytes(raw[32:])).to_bytes(32)
    return f"{signed}.{base64.urlsafe_b64encode(other).decode().rstrip('=')}"


def spellings(token):
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
    spare_bits = token[:-1] + alphabet[alphabet.index(token[-1]) + 1]
    return [token, token + "=", token + "==", spare_bits, token[:-4] + "!" + token[-4:]]


async def test_a_revoked_token_is_refused_everywhere_and_for_good(lab):
    one = await start(lab)
    other = await lab.start() if lab.stores.postgres else one
    own, twin, old = one.token("bot"), one.token("bot"), as_released("bot")
    pod, user = issuer.signed("pod", aud="maf"), issuer.signed(EMAIL)
    assert await code(other, with_other_signature(pod)) == "ok"
    for token in (own, old, pod):
        assert await code(one, token, user) == await code(other, token, user) == "ok"

    replies = await asyncio.gather(
        revoke(one, token=own, reason=f"found {own} in a log"),
        revoke(other, token=f"Bearer {old[:30]}\r\n{old[30:]}\n"),
        revoke(one, token=pod),
        revoke(other, token=user),
    )
    assert sorted(reply.json["id"] for reply in replies) == ["1", "2", "3", "4"]
    await eventually(lambda: one.gateway.env.revocations.count == 4)
    await eventually(lambda: other.gateway.env.revocations.count == 4)

    async def all_are_refused(gateway):
        for token in (*spellings(own), old, *spellings(pod), with_other_signature(pod)):
            assert await code(gateway, token) == "ERR701"
        assert await code(gateway, twin, with_other_signature(user)) == "ERR701"
        assert await code(gateway, twin, issuer.signed(EMAIL, jti="2")) == "ok"

    await all_are_refused(other)
    for path in ("/mcp", "/v1/messages", "/v1/chat/completions", "/proxy/s/look"):
        assert (await one.post(path, {}, token=own)).status == 401
    assert (await one.get("/v1/tools", token=own)).json["detail"] == "The token has been revoked."

    await one.admin("POST", "/admin/agents/bot/restore")
    await one.stop()
    restarted = await lab.start()
    await all_are_refused(restarted)

    page = (await restarted.admin("GET", "/admin/tokens/revocations?limit=3", None, "auditor")).json
    rest = (await restarted.admin("GET", f"/admin/tokens/revocations?after={page['next']}")).json
    listed = page["revocations"] + rest["revocations"]
    assert sorted(entry["subject"][:6] for entry in listed) == ["<EMAIL", "bot", "bot", "bot"]
    records = await restarted.audit()
    assert {e["call_id"] for e in listed} == {
        r["call_id"] for r in records if r.get("action") == "revoke"
    }
    assert any(r.get("reason", "").startswith("revocation ") for r in records)
    stored = json.dumps([listed, records])
    assert not any(part in stored for part in (EMAIL, *own.split("."), *user.split(".")))


async def test_a_subjects_tokens_are_revoked_up_to_now(embedded_lab):
    gateway = await start(embedded_lab)
    orchestrator = gateway.operator("orchestrator", "flow")
    for_ana = await task_token(gateway, orchestrator, user={"id": "ana"})
    for_bo = await task_token(gateway, orchestrator, user={"id": "bo"})
    anas, undated = issuer.signed("ana"), issuer.signed("ana", iat=0)
    auditor = issuer.signed("ana", aud="maf", groups="audit")

    async def audit_status(token):
        return (await gateway.send("GET", f"{gateway.admin_url}/admin/audit", token)).status

    assert (await revoke(gateway, user="ana")).json["subject"] == "ana"
    assert await code(gateway, None, issuer.signed("ana")) == "ok"
    assert await code(gateway, None, anas) == await code(gateway, None, undated) == "ERR701"
    assert await code(gateway, for_ana) == "ERR701"
    assert (await code(gateway, for_bo), await audit_status(auditor)) == ("ok", 200)

    by_another = await task_token(gateway, gateway.operator("orchestrator", "flow"))
    await revoke(gateway, token=orchestrator)
    assert (await code(gateway, for_bo), await code(gateway, by_another)) == ("ERR701", "ok")

    bots = [gateway.token("bot"), as_released("bot"), issuer.signed("pod", aud="maf")]
    frees = gateway.token("free")
    subjects = [{"operator": "flow"}, {"operator": "ana"}]
    await asyncio.gather(*(revoke(gateway, **subject) for subject in subjects))
    assert (await code(gateway, by_another), await audit_status(auditor)) == ("ERR701", 401)
    assert await code(gateway, bots[0]) == "ok"
    await revoke(gateway, agent="bot")
    fresh = [
        gateway.token("bot"),
        issuer.signed("pod", aud="maf"),
        await task_token(gateway, gateway.operator("orchestrator", "flow"), user={"id": "ana"}),
    ]
    assert [await code(gateway, token) for token in bots] == ["ERR701"] * 3
    assert [await code(gateway, token) for token in (*fresh, frees)] == ["ok"] * 4

    export = embedded_lab.folder / "audit.jsonl"
    export.write_text("\n".join(map(json.dumps, await gateway.audit())))
    simulated = await compare(load_policy(embedded_lab.policy), from_export(export), None)
    assert (simulated.newly_allowed, simulated.newly_denied) == ([], [])


async def test_a_mistaken_request_revokes_nothing(embedded_lab):
    gateway = await start(embedded_lab)
    own, pod = gateway.token("bot"), issuer.signed("pod", aud="maf")
    approval = gateway.tokens.for_approval("a", "b", 60)
    cut = [{"token": t} for t in ("", "x", "a.b.c", "é", own[:-4], own[4:], pod[:-4], approval)]
    for body in (*cut, {}, {"token": own, "agent": "bot"}, {"user": 7}, {"user": "a "}, {own: 1}):
        reply = await revoke(gateway, **body)
        assert reply.code == "ERR721", body
        assert own not in reply.text
    assert (await revoke(gateway, agent="bto")).code == "ERR772"
    for role in ("approver", "auditor", "orchestrator"):
        reply = await gateway.admin("POST", "/admin/tokens/revoke", {"token": own}, role)
        assert reply.code == "ERR771"
    assert (await gateway.admin("GET", "/admin/tokens/revocations")).json["revocations"] == []
    assert own not in json.dumps(await gateway.audit())
    assert (await revoke(gateway, token=gateway.tokens.for_agent("bot", -5))).status == 200


async def test_what_a_revoked_token_began_ends(embedded_lab):
    gateway, tool = await start(embedded_lab), embedded_lab.tool
    token = gateway.token("bot")
    pending = await gateway.call("wire", {"n": 1}, token=token)
    approved = await gateway.call("wire", {"n": 2}, token=token)
    waiting = asyncio.create_task(gateway.call("pay", token=token, headers={"Prefer": "wait=60"}))

    async def is_held():
        return len(await gateway.pending()) == 3

    await eventually(is_held)
    # An open circuit or a stopped replica keeps a run in the queue just so.
    queue, start_run = gateway.gateway.run_queue, gateway.gateway.run_queue._take
    queue._take = lambda *_: asyncio.sleep(0)
    assert (await gateway.decide(approved)).status == 200
    await revoke(gateway, token=token)
    queue._take = start_run
    assert (await asyncio.wait_for(waiting, 10)).code == "ERR701"

    async def shown(held):
        return (await gateway.get(f"/v1/approvals/{held.json['approval_id']}")).json

    async def have_ended():
        run = (await shown(approved))["run"]
        return run["code"] == "ERR701" and (await shown(pending))["status"] == "expired"

    await eventually(have_ended)
    assert [approval["tool"] for approval in await gateway.pending()] == ["pay"]
    assert not tool.seen


@pytest.mark.parametrize("path", ["/proxy/s/look", "/v1/chat/completions"])
async def test_a_stream_passes_nothing_after_its_token_is_revoked(embedded_lab, path):
    gateway, tool = await start(embedded_lab), embedded_lab.tool
    token = gateway.token("bot")

    def event(text):
        chunk = mock_model.ENVELOPE | {"choices": [{"index": 0, "delta": {"content": text}}]}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    stream = tool.events(event("before"), tool.hang, event("afterwards"))
    tool.answers |= {"/look": stream, "/v1/chat/completions": stream}
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    headers = {"Authorization": f"Bearer {token}"}
    async with gateway.http.post(gateway.url + path, json=body, headers=headers) as response:
        await response.content.readuntil(b"before")
        await revoke(gateway, token=token)
        tool.release.set()
        rest = await response.content.read()
    assert b"ERR701" in rest
    assert b"afterwards" not in rest


async def test_a_write_that_was_sent_gets_its_result_and_a_read_does_not(embedded_lab):
    gateway, tool = await start(embedded_lab), embedded_lab.tool
    tool.answers |= {"/look": tool.hang, "/pay": tool.hang}
    token = gateway.token("free")
    calls = asyncio.gather(*(gateway.call(name, token=token) for name in ("look", "pay")))
    await eventually(lambda: len(tool.seen) == 2)
    await revoke(gateway, token=token)
    tool.release.set()
    assert [reply.code for reply in await calls] == ["ERR701", "ok"]


async def test_the_command_ends_a_console_session(embedded_lab):
    gateway = await start(embedded_lab)
    token, console = gateway.operator("auditor", "bo"), f"{gateway.admin_url}/console"
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        assert (await browser.post(f"{console}/sign-in", data={"token": token})).status == 200
        _, printed = await embedded_lab.operate(gateway, "revoke", token)
        assert "one token of bo  revoked by ana" in printed
        assert (await browser.get(f"{console}/calls")).status == 401
