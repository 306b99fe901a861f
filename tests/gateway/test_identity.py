"""Other issuers' tokens, access tokens for upstreams, and spans."""

import asyncio
import base64
import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from maf_gateway.identity import key_sets
from maf_gateway.upstreams import oauth
from tests.support.lab import eventually

POLICY = """
tools:
  - {name: look, endpoint: $TOOL/look, permission_level: 1}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, approvers: ana@corp.example}
agents:
  - {name: bot, level: 2, tools: [look, pay]}
identity:
  - issuer: $TOOL/corp
    audience: maf
    name_claim: email
    map:
      - {claims: {kubernetes.io.namespace: shop, sub: "system:serviceaccount:shop:bot"}, agent: bot}
      - {claims: {groups: [risk, audit]}, role: Approver}
      - {claims: {groups: audit}, role: auditor}
"""
KEYS = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}
ALGORITHMS = {"rsa": "RS256", "ec": "ES256"}
POD = {"sub": "system:serviceaccount:shop:bot", "kubernetes.io": {"namespace": "shop"}}
ANA = {"sub": "1", "email": "ana@corp.example", "groups": ["staff", "audit"]}


def jwks(*names):
    return {
        "keys": [
            jwt.get_algorithm_by_name(ALGORITHMS[n]).to_jwk(KEYS[n].public_key(), as_dict=True)
            | {"kid": n}
            for n in names
        ]
        + [{"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(b"k" * 32).decode()}, 7]
    }


@pytest.fixture
def signed(tool):
    issuer = f"{tool.url}/corp"
    tool.answers["/corp/.well-known/openid-configuration"] = {
        "issuer": issuer,
        "jwks_uri": f"{tool.url}/keys",
    }
    tool.answers["/keys"] = jwks("rsa")

    def sign(claims, kid="rsa", key=None, algorithm=None):
        body = {"iss": issuer, "aud": ["maf"], "exp": time.time() + 600} | claims
        body = {name: value for name, value in body.items() if value is not None}
        return jwt.encode(
            body, KEYS[kid] if key is None else key, algorithm or ALGORITHMS[kid], {"kid": kid}
        )

    return sign


async def test_a_pod_is_an_agent_and_a_person_an_operator_and_never_the_reverse(
    embedded_lab, signed
):
    gateway = await embedded_lab.start(POLICY)
    pod, ana = signed(POD | ANA | {"sub": POD["sub"]}), signed(ANA)
    held = await gateway.call("pay", token=pod)
    approve = f"{gateway.admin_url}/admin/approvals/{held.json['approval_id']}/approve"
    assert (await gateway.send("POST", approve, pod)).code == "ERR701"
    assert (
        await gateway.send("POST", approve, signed(ANA | {"email_verified": False}))
    ).code == "ERR701"
    assert (await gateway.call("look", token=ana)).code == "ERR701"
    assert (await gateway.send("POST", approve, ana)).json["approved_by"] == ["ana@corp.example"]
    assert (await gateway.send("GET", f"{gateway.admin_url}/admin/audit", ana)).status == 200
    assert (
        await gateway.send("POST", f"{gateway.admin_url}/admin/agents/bot/stop", ana)
    ).code == "ERR771"
    assert [(await gateway.call("pay", token=token)).code for token in (pod, None)] == ["ok", "ok"]
    assert "Signing keys" in (await embedded_lab.command("doctor"))[1]


async def test_a_token_that_is_wrong_in_any_way_is_refused(embedded_lab, tool, signed):
    gateway = await embedded_lab.start(POLICY)
    changes = [
        {"aud": "other"},
        {"aud": None},
        {"iss": "https://other"},
        {"exp": None},
        {"exp": time.time() - 1},
        {"nbf": time.time() + 600},
        {"kubernetes.io": {"namespace": "dev"}},
        {"sub": "other"},
    ]
    tokens = [signed(POD | change) for change in changes] + [
        signed(POD, key=rsa.generate_private_key(65537, 2048)),
        signed(POD, algorithm="PS256"),
        signed(POD, key="", algorithm="none"),
        signed(POD, "shared", b"k" * 32, "HS256"),
        signed(POD, "ec"),
    ]
    assert {(await gateway.call("look", token=token)).code for token in tokens} == {"ERR701"}
    assert (len(tool.at("/keys")), tool.at("/look")) == (1, [])


async def test_keys_rotate(embedded_lab, tool, signed, monkeypatch):
    monkeypatch.setattr(key_sets, "MIN_PAUSE_S", 0)
    good, tool.answers["/keys"] = tool.answers["/keys"], tool.status(500)
    gateway, old = await embedded_lab.start(POLICY), signed(POD)
    assert (await gateway.call("look", token=old)).code == "ERR765"
    tool.answers["/keys"] = good
    assert (await gateway.call("look", token=old)).code == "ok"
    tool.answers["/keys"] = jwks("ec")
    assert (await gateway.call("look", token=signed(POD, "ec"))).code == "ok"
    assert (await gateway.call("look", token=old)).code == "ERR701"


async def test_keys_can_come_from_a_file(embedded_lab, tool, signed):
    embedded_lab.policy.with_name("keys.json").write_text(json.dumps(jwks("ec")), "utf-8-sig")
    gateway = await embedded_lab.start(POLICY + "    jwks_file: keys.json")
    assert (await gateway.call("look", token=signed(POD, "ec"))).code == "ok"
    assert [seen.path for seen in tool.seen] == ["/look"]


OAUTH = """
tools:
  - name: look
    endpoint: $TOOL/look
    permission_level: 1
    oauth: &client
      {token_url: $TOOL/token, client_id: maf, client_secret: "planted: secret", scope: [a, b]}
  - {name: note, endpoint: $TOOL/look, permission_level: 2, oauth: *client}
agents: [{name: bot, level: 2, tools: [look, note]}]
"""


async def test_an_access_token_is_fetched_shared_renewed_and_never_shown(embedded_lab, tool):
    gateway = await embedded_lab.start(OAUTH)
    tool.answers["/token"] = lambda _: {
        "access_token": f"issued-{len(tool.at('/token'))}-abc",
        "expires_in": 3600,
    }
    tool.answers["/look"] = lambda seen: {"echo": seen.headers["Authorization"].split()[1]}
    replies = await asyncio.gather(*(gateway.call(name) for name in ("look", "note") * 5))
    assert {reply.text for reply in replies} == {'{"echo":"<SECRET>"}'}
    (asked,) = tool.at("/token")
    assert parse_qs(asked.body.decode()) == {"grant_type": ["client_credentials"], "scope": ["a b"]}
    assert base64.b64decode(asked.headers["Authorization"].split()[1]) == b"maf:planted%3A+secret"
    tool.answers["/look"] = tool.status(401)
    await gateway.codes(2, "look")
    assert tool.seen[-1].headers["Authorization"] == "Bearer issued-2-abc"


async def test_without_an_access_token_nothing_is_sent_or_spent(embedded_lab, tool):
    gateway = await embedded_lab.start(OAUTH)
    tool.answers["/token"] = tool.status(401)
    assert ((await gateway.call("note", key="k")).code, tool.at("/look")) == ("ERR762", [])
    tool.answers["/token"] = {"access_token": "issued-at-last"}
    await asyncio.sleep(1)
    assert (await gateway.call("note", key="k")).code == "ok"


@pytest.mark.parametrize("life", [100, "100", 100.5])
async def test_a_token_outlasts_a_failed_renewal_until_it_expires(
    embedded_lab, tool, monkeypatch, life
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(oauth, "time", clock)
    gateway = await embedded_lab.start(OAUTH)
    tool.answers["/token"] = {"access_token": "issued-once", "expires_in": life}
    codes = []
    for clock.now in (0, 90, 101):
        codes.append((await gateway.call("look")).code)
        tool.answers["/token"] = tool.status(503)
    assert (codes, len(tool.at("/token"))) == (["ok", "ok", "ERR762"], 3)


async def test_spans_join_the_callers_trace_and_hold_no_data(embedded_lab, tool, signed):
    gateway = await embedded_lab.start(POLICY, otlp=tool.url)
    trace, parent = "a" * 32, "b" * 16
    await gateway.call(
        "look", {"to": "ines@example.com"}, headers={"traceparent": f"00-{trace}-{parent}-01"}
    )
    await gateway.call("look", headers={"traceparent": f"00-{'c' * 32}-{parent}-00"})
    held = await gateway.call("pay")
    record = await gateway.record(held)
    await gateway.stop()
    exports = await eventually(lambda: tool.at("/v1/traces"))
    batches = [ExportTraceServiceRequest.FromString(seen.body) for seen in exports]
    joined, own = [s for b in batches for s in b.resource_spans[0].scope_spans[0].spans]
    assert (joined.name, joined.trace_id.hex(), joined.parent_span_id.hex()) == (
        "execute_tool look",
        trace,
        parent,
    )
    assert tool.at("/look")[0].headers["traceparent"] == f"00-{trace}-{joined.span_id.hex()}-01"
    assert (own.trace_id.hex(), own.parent_span_id, "ERR751" in str(own)) == (
        record["trace_id"],
        b"",
        True,
    )
    assert all(b"ines" not in seen.body for seen in exports)
