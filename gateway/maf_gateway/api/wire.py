"""What the HTTP APIs share: the request's headers and body in, JSON and problem details out."""

from __future__ import annotations

import math
import re
from typing import Any

from aiohttp import hdrs, web
from multidict import istr

from maf_gateway import jsondata
from maf_gateway.api.request_body import JsonBody, declared_size
from maf_gateway.audit.record import new_id
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Policy
from maf_gateway.trace_context import TraceParent

MAX_PAGE = 1000
MAX_WAIT_S = 120
ANTHROPIC_PREFIX = "/anthropic/"

_JSON = {"Content-Type": "application/json"}
_API_KEY = istr("X-Api-Key")
_TASK_ID = istr("MAF-Task-Id")
_USER_TOKEN = istr("MAF-User-Token")
_IDEMPOTENCY_KEY = istr("Idempotency-Key")
_APPROVAL_TOKEN = istr("Approval-Token")
_TRACEPARENT = istr("traceparent")
_PREFER = istr("Prefer")
_KEY = re.compile(r'"([ -~]{1,255})"|(?!"")([ -~]{1,255})')
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)


def bearer(request: web.Request) -> str | None:
    if _API_KEY in request.headers and request.path.startswith(ANTHROPIC_PREFIX):
        return request.headers[_API_KEY].strip()
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    # The SDKs of GitHub and Gitea write "token".
    return token.strip() if scheme.lower() in ("bearer", "token") else None


def public_url(request: web.Request, policy: Policy) -> str:
    """The gateway's address, as this caller reaches it."""
    if policy.mcp.public_url:
        return policy.mcp.public_url.rstrip("/").removesuffix("/mcp")
    try:
        origin = request.url.origin()
    except ValueError:
        raise Refusal(Code.ERR721, "The Host header is not valid.") from None
    # Only the request's own sender is told the result, so the header needs no trust.
    if request.headers.get(hdrs.X_FORWARDED_PROTO, "").lower().startswith("https"):
        origin = origin.with_scheme("https")
    return str(origin).replace('"', "")


def call_from(request: web.Request, api: str, policy: Policy, kind: Kind = Kind.ACTION) -> Call:
    headers = request.headers
    call = Call(kind, api, policy, bearer(request), JsonBody(request, policy.limits).parsed)
    call.body_bytes = declared_size(request)
    call.task_id = headers.get(_TASK_ID)
    if (user_token := headers.get(_USER_TOKEN)) is not None:
        call.user_token = user_token.rpartition(" ")[2]  # It may come after the word Bearer.
    call.approval_token = headers.get(_APPROVAL_TOKEN) or None
    call.traceparent = TraceParent.parse(headers.get(_TRACEPARENT))
    if (key := headers.get(_IDEMPOTENCY_KEY)) is not None:
        set_key(call, key)
    if (prefer := headers.get(_PREFER)) and (wait := _WAIT.search(prefer)):
        call.wait_s = min(int(wait[1]), MAX_WAIT_S)
    return call


def set_key(call: Call, key: str) -> None:
    if valid := _KEY.fullmatch(key):
        call.idempotency_key = valid[1] or valid[2]
    else:
        call.malformed = "An Idempotency-Key has 1 to 255 printable ASCII characters."


def number(text: str, name: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text) or not 1 <= int(text) <= most:
        raise Refusal(Code.ERR721, f"'{name}' is a whole number from 1 to {most}.")
    return int(text)


def json_reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=jsondata.encode(value), status=status, content_type="application/json")


def problem_document(refusal: Refusal, call_id: str) -> dict[str, Any]:
    code, wait = refusal.code, refusal.retry_after
    return {
        "type": f"urn:maf:error:{code.name}",
        "title": code.title,
        "status": code.status,
        "detail": refusal.detail,
        "code": code.name,
        "call_id": call_id,
        "disposition": refusal.disposition,
        **({} if wait is None else {"retry_after": whole_seconds(wait)}),
        **refusal.members,
    }


def whole_seconds(seconds: float) -> int:
    return max(math.ceil(seconds), 1)


def problem(refusal: Refusal, call_id: str | None = None) -> web.Response:
    call_id = call_id or new_id()
    headers = {"Content-Type": "application/problem+json", "MAF-Call-Id": call_id}
    if refusal.retry_after is not None:
        headers["Retry-After"] = str(whole_seconds(refusal.retry_after))
    if refusal.code is Code.ERR701:
        headers["WWW-Authenticate"] = "Bearer"
    body = jsondata.encode(problem_document(refusal, call_id))
    return web.Response(body=body, status=refusal.code.status, headers=headers)


def reply(outcome: Outcome, status: int = 200) -> web.Response:
    call, result = outcome
    if isinstance(result, Refusal):
        response = problem(result, call.id)
    else:
        response = web.Response(body=result, status=status, headers=_JSON)
    describe(call, response)
    return response


def describe(call: Call, response: web.StreamResponse) -> None:
    response.headers["MAF-Call-Id"] = call.id
    if call.record.replay_of:
        response.headers["Idempotent-Replayed"] = "true"
    if rate := call.allowance:
        response.headers["RateLimit-Policy"] = f'"tool";q={rate.limit};w={rate.window_s}'
        response.headers["RateLimit"] = f'"tool";r={rate.remaining};t={math.ceil(rate.reset_s)}'
