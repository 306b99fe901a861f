"""A tool's refusal that proves it did not act can be retried, and says when."""

import time

import pytest
from aiohttp import web
from msgspec.structs import replace

from maf_gateway.claim import Claim
from maf_gateway.stores.sealed import Sealed
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.retry_after import retry_after

POLICY = """
tools:
  - {name: pay, service: shop, endpoint: $TOOL/pay, permission_level: 4}
  - {name: safe, endpoint: $TOOL/pay, permission_level: 4, idempotent: true}
  - {name: read, endpoint: $TOOL/pay, permission_level: 1}
  - {name: asked, endpoint: $TOOL/pay, permission_level: 4, approval: always}
  - {name: book, endpoint: $TOOL/book, permission_level: 4}
  - name: oauth
    endpoint: $TOOL/pay
    permission_level: 4
    oauth: {token_url: $TOOL/token, client_id: maf, client_secret: planted-client-secret}
  - {name: filed, endpoint: $TOOL/pay, permission_level: 4, headers: {X-Key: "${file:../key}"}}
  - name: order
    permission_level: 4
    steps: [{tool: book}, {tool: pay}]
agents: [{name: bot, level: 5, tools: [pay, safe, read, asked, book, oauth, filed, order]}]
"""
DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


def refusing(status, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.json_response({"why": "not now"}, status=status, headers=named)


@pytest.fixture
async def gateway(lab):
    (lab.folder / "key").write_text("planted-key-one")
    return await lab.start(POLICY)


@pytest.mark.parametrize("key", ["k", None])
async def test_only_a_status_that_proves_no_effect_lets_a_write_run_again(gateway, tool, key):
    for name, status, code, disposition, runs_again in [
        ("pay", 429, "ERR761", "retry", True),
        ("pay", 425, "ERR761", "retry", True),
        ("pay", 401, "ERR761", "correct", True),
        ("pay", 408, "ERR761", "correct", False),
        ("pay", 403, "ERR761", "correct", False),
        ("pay", 503, "ERR762", "retry", False),
        ("safe", 408, "ERR761", "retry", True),
        ("safe", 503, "ERR762", "retry", True),
        ("read", 429, "ERR761", "retry", True),
    ]:
        call = (name, {"status": status}), {"key": key and str(status)}
        tool.answers["/pay"] = refusing(status, Retry_After="7")
        first = await gateway.call(*call[0], **call[1])
        assert (first.code, first.json["disposition"]) == (code, disposition)
        assert (first.json["tool_status"], first.headers["Retry-After"]) == (status, "7")
        tool.answers["/pay"] = {}
        assert (await gateway.call(*call[0], **call[1])).code == ("ok" if runs_again else code)


async def test_an_expired_token_is_renewed_and_a_rotated_key_is_read(lab, gateway, tool):
    tool.answers["/token"] = lambda _: {"access_token": f"planted-{len(tool.at('/token'))}"}
    for name in ("oauth", "filed"):
        tool.answers["/pay"] = refusing(401)
        assert (await gateway.call(name, key="k")).json["disposition"] == "retry"
        (lab.folder / "key").write_text(f"planted-key-of-{name}")
        tool.answers["/pay"] = {}
        assert await gateway.codes(2, name, key="k") == ["ok", "ok"]
    sent = [seen.headers.get("Authorization") or seen.headers["X-Key"] for seen in tool.at("/pay")]
    assert sent[:2] == ["Bearer planted-1", "Bearer planted-2"]
    assert sent[2:] == ["planted-key-of-oauth", "planted-key-of-filed"]


@pytest.mark.parametrize("by_token", [True, False])
async def test_the_approval_is_still_usable_and_only_once(gateway, tool, by_token):
    token = (await gateway.decide(await gateway.call("asked", key="k"))).json["token"]
    headers = {"Approval-Token": token} if by_token else {}
    tool.answers["/pay"] = refusing(429)
    assert await gateway.codes(2, "asked", key="k", headers=headers) == ["ERR761"] * 2
    tool.answers["/pay"] = {}
    assert (await gateway.call("asked", key="k", headers=headers)).code == "ok"
    assert (await gateway.call("asked", key="new", headers=headers)).code in ("ERR751", "ERR753")
    assert len({seen.headers["Idempotency-Key"] for seen in tool.seen}) == 1


async def test_every_api_says_when_to_retry_and_a_skill_resumes(gateway, tool):
    tool.answers["/pay"] = refusing(429, Date=DATE, Retry_After=DATE.replace(":49:", ":51:"))
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay"}}
    rest, skill = await gateway.call("pay"), await gateway.call("order", key="k")
    proxied, mcp = await gateway.post("/proxy/shop/pay"), await gateway.post("/mcp", rpc)
    assert [reply.headers["Retry-After"] for reply in (rest, skill, proxied, mcp)] == ["120"] * 4
    assert (proxied.status, proxied.headers["MAF-Disposition"]) == (429, "retry")
    for problem in (rest.json, skill.json, mcp.json["result"]["structuredContent"]):
        assert (problem["disposition"], problem["retry_after"]) == ("retry", 120)
        assert problem["tool_body"] == {"why": "not now"}
    assert "Wait 120 s" in mcp.json["result"]["content"][0]["text"]
    tool.answers["/pay"] = {}
    assert (await gateway.call("order", key="k")).code == "ok"
    assert len(tool.at("/book")) == 1


async def test_a_429_that_the_first_release_stored_runs_again(gateway, tool):
    await gateway.call("pay", key="k")
    stores = gateway.gateway.stores
    claims = Sealed(stores.ledger, stores.keyring, Claim)
    [(key, sealed)] = [entry async for entry in stores.ledger.scan("claim/")]
    stored = replace(claims.open(key, sealed), answer=Answer(429))
    await stores.ledger.commit(None, [claims.put(key, stored, time.time() + 60)])
    assert (await gateway.codes(2, "pay", key="k"), len(tool.seen)) == (["ok", "ok"], 2)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (" 0 ", 0),
        ("9" * 5000, 999_999),
        ("Sunday, 06-Nov-94 08:49:47 GMT", 10),
        ("Sun Nov  6 08:49:47 1994", 10),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        *((junk, None) for junk in ("", "-1", "soon", "²", "Sun, 99 Nov 1994 08:49:37 GMT")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_in_each_form(text, seconds):
    assert retry_after({"Retry-After": text, "Date": DATE}) == seconds
