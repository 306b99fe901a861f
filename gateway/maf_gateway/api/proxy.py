"""The reverse proxy: an HTTP client's own requests, and the tool's own kind of reply."""

from __future__ import annotations

import base64
import html
import re
from functools import partial
from urllib.parse import unquote

from aiohttp import web

from maf_gateway import forms, jsondata, media
from maf_gateway.api import reply_headers, wire
from maf_gateway.api.proxy_arguments import read_arguments
from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.errors import Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.policy.model import Policy
from maf_pii import PLACEHOLDER

_NOT_ESCAPED = r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)"
_PLAIN_PLACEHOLDER = re.compile(rf"{_NOT_ESCAPED}|({PLACEHOLDER.pattern})", re.DOTALL)


class ProxyApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/proxy/{path:[\s\S]*}", self._forward)]

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        policy = self._gateway.policies.current
        call = wire.call_from(request, "proxy", policy, Kind.TOOL)
        service, *segments = (unquote(part) for part in request.rel_url.raw_path.split("/")[2:])
        if any("\ufffd" in segment for segment in segments):
            call.malformed = "The path must be UTF-8."
        query = request.query.items()
        if found := policy.routes.find(service, request.method, segments or [""], query):
            call.name = found[0]
            call.read_body = partial(read_arguments, request, call, found[1])
        else:
            # With its space, this is no tool's name.
            call.name = f"{request.method} /{'/'.join([service, *segments])}"

        events = EventWriter(request, call)
        call.sink = lambda event: events.write(jsondata.decode(event), _status(call))
        outcome = await self._gateway.run(call)
        if events.response is None:
            return _reply(request, outcome)
        if isinstance(outcome.result, Refusal):
            await events.write(
                {"event": "error", "data": wire.problem_document(outcome.result, call.id)}
            )
        return events.response


def _status(call: Call) -> int:
    return call.answer.status if call.answer else 200


def _reply(request: web.Request, outcome: Outcome) -> web.Response:
    call, result = outcome
    if call.answer is None:
        return wire.reply(outcome)
    head = reply_headers.head_of(outcome)
    # A client follows a redirect by itself, with its token, so one must lead to a route.
    has_route = bool(head and head.location and head.location.has_route)
    is_passed = has_route and call.answer.is_redirect
    if isinstance(result, Refusal) and not (is_passed or "tool_body" in result.members):
        return wire.reply(outcome)
    status, headers = call.answer.status, {"X-Content-Type-Options": "nosniff"}
    if head:
        headers |= reply_headers.as_headers(head, request, call)
        # With Last-Modified, a cache would guess a lifetime, and answer with no check or record.
        headers["Cache-Control"] = "private, no-cache"
    if status == 303 and not has_route:
        status, headers[reply_headers.TOOL_STATUS] = 200, "303"
    if isinstance(result, Refusal):
        headers |= {"MAF-Code": result.code.name, "MAF-Disposition": result.disposition}
        result = jsondata.encode(result.members.get("tool_body"))
    if call.answer.retry_after is not None:
        headers["Retry-After"] = str(call.answer.retry_after)
    body = None
    if (media_type := call.answer.media_type) and not call.answer.error:
        is_text = media.kind_of(media_type) != "json" and result.startswith(b'"')
        headers["Content-Type"] = f"{media_type}; charset=utf-8" if is_text else media_type
        body = _as_sent(result, media_type, call.policy)
    response = web.Response(body=body, status=status, headers=headers)
    wire.describe(call, response)
    return response


def _as_sent(result: bytes, media_type: str, policy: Policy) -> bytes:
    if (kind := media.kind_of(media_type)) == "json":
        return result
    value = jsondata.decode(result)
    if kind == "binary" and isinstance(value, dict):
        return base64.b64decode(value["base64"])
    if kind == "text" and media_type.endswith(("xml", "html")):
        # The scan has escaped the placeholders in a text that it could read as markup.
        value = _PLAIN_PLACEHOLDER.sub(lambda found: html.escape(found[1] or "") or found[0], value)
        redacted = [name for name, style in policy.pii.masks.items() if style == "redact"]
        for mask in {"<SECRET>", *(f"<{name.upper()}>" for name in redacted)}:
            # With an end tag, it is an element of the tool's own.
            if f"</{mask[1:]}" not in value:
                value = value.replace(mask, html.escape(mask))
    return b"" if kind == "events" else (forms.encode(value) if kind == "form" else value).encode()
