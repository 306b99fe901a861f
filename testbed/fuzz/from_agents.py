"""Targets for what an agent sends."""

from __future__ import annotations

import json
from urllib.parse import quote, urlencode

from jwt.algorithms import ECAlgorithm
from jwt.utils import base64url_encode

from maf_gateway import mcp_protocol as mcp
from testbed.fuzz import samples
from testbed.fuzz.choices import Choices, raw
from testbed.fuzz.harness import ISSUER_KEY, PLANTS, Harness, http_reply, require

_REQUESTS = (
    ("GET", "items?code=a&limit=5&open=true&tags=1.5&tags=2&ids=1,2&filter=%7B%7D"),
    *(("GET", path) for path in ("items/7?full=1", "files/7.pdf", "nowhere")),
    *(("POST", path) for path in ("notes", "notes?a=1", "text", "upload")),
    ("PUT", "items/7"),
)
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Approval-Token": "a.b.c",
    "Authorization": "Bearer e30.e30.e30",
    "Content-Encoding": "gzip",
    "Host": "[::1]:80",
    "Idempotency-Key": '"k"',
    "MAF-Task-Id": "task",
    "Mcp-Param-Tenant": "=?base64?YQ==?=",
    "Origin": "https://chat.example:443",
    "Prefer": "wait=0",
    "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
    "X-Tenant": "a",
}
_ARGUMENTS = {
    "find": {"code": "a", "tags": [1.5], "ids": [1, 2], "limit": 3, "filter": {}},
    "save": {"id": 7, "price": 9.5, "to": "<EMAIL_0123456789>"},
    "file": {"id": 7, "kind": "pdf"},
    "text": {"body": "Hello"},
    "search": {"op": "and", "of": {"op": "or", "words": ["a"]}},
    "note": samples.RECORD,
}


def _headers(choose: Choices) -> dict[str, str]:
    names = [choose.of(list(_HEADERS)) for _ in range(choose.below(3))]
    return {name: choose.mutate_text(_HEADERS[name], one_in=2) for name in names}


async def proxy_request(harness: Harness, choose: Choices) -> None:
    harness.answers(http_reply("{}"))
    (method, path), plant = choose.of(_REQUESTS), choose.of(PLANTS)
    path, kind = (
        choose.mutate_text(path, one_in=2),
        choose.of(samples.MEDIA_TYPES[:4] * 3 + ("image/png",)),
    )
    if choose.one_in(3):
        path = choose.of((f"{path}&note=", f"{path}?note=", "items/", "nowhere/")) + quote(plant)
    value = choose.mutate_json(choose.of(({"id": 7, "price": 9.5}, samples.RECORD)))
    if "form" in kind and isinstance(value, dict):
        pairs = {raw(name): raw(str(item)) for name, item in value.items()}
        body = choose.mutate_text(urlencode(pairs), one_in=3) + f"&note={quote(plant)}"
    elif choose.one_in(4):
        body = choose.mutate_text(choose.as_json(value))
    else:
        body = choose.as_json(choose.planted(value, plant))
    if choose.one_in(3):
        kind += f"; charset={choose.of(samples.CHARSETS)}"
    headers = {"Content-Type": choose.mutate_text(kind, one_in=5), **_headers(choose)}
    sends_body = (method == "GET") == choose.one_in(8)
    await harness.send(f"{method} /proxy/shop/{path}", body if sends_body else "", headers)
    # The route {id}.{kind} cuts an address in two, and neither half is one.
    if not (path.startswith("files/") and "%40" in path):
        harness.require_hidden(plant)
    for request in harness.received:
        segments = request.split(b" ")[1].partition(b"?")[0].split(b"/")[1:]
        require(len(segments) <= 2 and b".." not in segments, "a call left its tool's path")


async def mcp_request(harness: Harness, choose: Choices) -> None:
    harness.answers(http_reply("{}"))
    name, plant = choose.of(list(_ARGUMENTS)), choose.of(PLANTS)
    message = samples.mcp_call(name, _ARGUMENTS[name])
    others = ("tools/list", "initialize", "ping", "server/discover", "notifications/cancelled")
    method = message["method"] = choose.of(others) if choose.one_in(4) else "tools/call"
    meta, headers = message["params"]["_meta"], _headers(choose)
    for key in ("maf/task-id", "maf/idempotency-key", "maf/approval-token", "traceparent"):
        if choose.one_in(4):
            meta[key] = f"a{choose.below(1000)}"
    if choose.one_in(2):
        meta |= {mcp.PROTOCOL_VERSION_META_KEY: mcp.STATELESS, mcp.CLIENT_CAPABILITIES_META_KEY: {}}
        mirrored = {"MCP-Protocol-Version": mcp.STATELESS, "Mcp-Method": method, "Mcp-Name": name}
        headers |= {key: choose.mutate_text(text, one_in=12) for key, text in mirrored.items()}
    body = choose.as_json(choose.planted(choose.mutate_json(message), plant))
    if choose.one_in(20):
        await harness.send("GET /.well-known/oauth-protected-resource", "", headers)
    reply = await harness.send("POST /mcp", body, headers)
    harness.require_hidden(plant)
    if reply.status == 200:
        answer = json.loads(reply.body, parse_int=str)
        require(("result" in answer) != ("error" in answer), "the reply is not JSON-RPC")
    await harness.send("POST /mcp", choose.mutate_text(body), headers)


async def prompt(harness: Harness, choose: Choices) -> None:
    """Tool definitions and ids are the program's own, and are not scanned."""
    harness.answers(http_reply(json.dumps(samples.COMPLETION)))
    plant, request = choose.of(PLANTS), choose.mutate_json(samples.PROMPT, most=2)
    open_to_scan = {
        "messages": [
            {"role": "user", "name": "ana", "content": "Hello"},
            {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
            {"role": "assistant", "tool_calls": [{"function": {"arguments": "{}"}}]},
        ],
        "user": "u",
        "prediction": {"type": "content", "content": "Hello"},
    }
    if choose.one_in(2):
        request = choose.planted(open_to_scan | {"model": "hosted"}, plant)
    elif choose.one_in(8):
        part = {"type": "text", "text": "", choose.of(("image_url", "input_audio", "file")): plant}
        request = {"model": "hosted", "messages": [{"role": "user", "content": [part]}]}
    await harness.send("POST /v1/chat/completions", choose.as_json(request), _headers(choose))
    require(
        not any(raw(plant) in sent for sent in harness.received), f"{plant} reached the provider"
    )
    harness.require_hidden(plant)


async def token(harness: Harness, choose: Choices) -> None:
    """Another issuer's token, whose header and claims are odd, and which may be badly signed."""
    names = {"iss": f"{harness.url}/login", "aud": ["maf"], "sub": "bot", "pod": {"space": "shop"}}
    claims = {**names, "exp": 2**32, "nbf": 1, "iat": 1, "jti": "a", "groups": ["b"]}
    extras = ({"crit": ["b64"], "b64": False}, {"alg": "none"}, {"exp": float("inf")}, {"exp": "9"})
    parts = [
        choose.mutate_json(part, most=most, extras=extras)
        for part, most in (({"alg": "ES256", "kid": "k"}, 1), (claims, 2))
    ]
    text = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    is_forged = choose.one_in(4)
    signature = ECAlgorithm(ECAlgorithm.SHA256).sign(text + b"." * is_forged, ISSUER_KEY)
    bearer = choose.mutate_text(
        f"Bearer {text.decode()}.{base64url_encode(signature).decode()}", one_in=8
    )
    line = choose.of(("GET /v1/models", "GET /v1/tools", "GET /proxy/shop/items/1"))
    harness.answers(http_reply("{}"))
    if (await harness.send(line, "", {"Authorization": bearer})).status == 200:
        require(not is_forged, "a forged token was accepted")
        require(parts[1]["sub"] == "bot" and "maf" in parts[1]["aud"], "a stranger was accepted")
