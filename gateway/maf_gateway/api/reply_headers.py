"""Puts a tool's status and masked reply headers into each API's kind of reply."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from aiohttp import web

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.call import Call, Outcome
from maf_gateway.errors import Refusal
from maf_gateway.policy.compile.reply_headers import RATE_LIMIT_HEADERS, HeaderNames
from maf_gateway.shown_head import ShownHead

TOOL_STATUS = "MAF-Tool-Status"
MCP_MEMBER = "maf_http"

# Many clients refuse a whole reply for one longer header.
LONGEST_FOR_ANY_CLIENT = 8000

_RATE_LIMITS = HeaderNames(RATE_LIMIT_HEADERS)
_PLAIN_SUCCESS = (200, 201, 204)
_ENVELOPE = re.compile(r"(?:^|,)\s*envelope\s*(?:$|[,;])", re.IGNORECASE)


def head_of(outcome: Outcome) -> ShownHead | None:
    """None unless the caller gets the tool's own answer."""
    call, result = outcome
    return None if isinstance(result, Refusal) and "http" not in result.members else call.shown_head


def as_headers(
    head: ShownHead, request: web.Request, call: Call, longest: float = float("inf")
) -> dict[str, str]:
    headers, origin = dict(head.fields), ""
    if any(link.is_proxied for link in head.links):
        origin = _origin(request, call)
    for link in head.links:
        url = origin + link.url if link.is_proxied else link.url
        if link.header == "Link":
            earlier = f"{headers['Link']}, " if "Link" in headers else ""
            headers["Link"] = f"{earlier}<{url}>{link.parameters}"
        else:
            headers[link.header] = url
    too_long = [name for name, value in headers.items() if len(value.encode()) > longest]
    for name in too_long:
        del headers[name]
    if omitted := head.omitted + too_long:
        headers["MAF-Omitted-Headers"] = ", ".join(omitted)
    return headers


def _origin(request: web.Request, call: Call) -> str:
    """The call has been made, so a bad Host header must not refuse its reply."""
    try:
        return wire.public_url(request, call.policy)
    except Refusal:
        return ""


def for_rest(request: web.Request, outcome: Outcome) -> web.Response:
    call, result = outcome
    head, preferred = head_of(outcome), request.headers.get("Prefer")
    if preferred and isinstance(result, bytes) and _ENVELOPE.search(preferred):
        envelope = {"result": msgspec.Raw(result), "http": head.document() if head else None}
        response = wire.reply(Outcome(call, jsondata.encode(envelope)))
        response.headers["Preference-Applied"] = "envelope"
    else:
        response = wire.reply(outcome)
    if head:
        for name, value in as_headers(head, request, call, LONGEST_FOR_ANY_CLIENT).items():
            response.headers.setdefault(name, value)
        response.headers[TOOL_STATUS] = str(head.status)
    return response


def for_model(result: dict[str, Any], head: ShownHead | None) -> dict[str, Any]:
    """Some MCP clients show a model the text alone, and others the structured content alone."""
    if head is None or not _is_news(head):
        return result
    note = jsondata.encode({MCP_MEMBER: head.document()})
    result["content"].append({"type": "text", "text": note.decode()})
    if "structuredContent" in result:
        own = jsondata.encode(result["structuredContent"]).rstrip()[:-1]
        result["structuredContent"] = msgspec.Raw(own + (b"," if own != b"{" else b"") + note[1:])
    return result


def _is_news(head: ShownHead) -> bool:
    has_more = head.links or head.omitted or not all(map(_RATE_LIMITS.has, head.fields))
    return bool(has_more) or head.status not in _PLAIN_SUCCESS
