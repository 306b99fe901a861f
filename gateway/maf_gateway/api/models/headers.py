"""The headers and query parameters that pass between a client and its provider."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import urlencode

from aiohttp import web

from maf_gateway.errors import Code, Refusal
from maf_gateway.upstreams.echoes import EchoFilter

_OF_REQUESTS = {"anthropic": ("anthropic-version", "anthropic-beta"), "openai": ("openai-beta",)}
_PARAMETERS = {"after", "beta", "include", "include[]", "limit", "order"}
_OF_REPLIES = re.compile(
    r"retry-after(-ms)?|x-should-retry|(x-)?request-id|openai-processing-ms"
    r"|(x|anthropic)-ratelimit-[a-z-]+",
    re.IGNORECASE,
)
# Nothing scans these, so they have no room for prose or an address.
_WORDS = re.compile(r"[A-Za-z0-9_.=-]{1,200}(?: ?, ?[A-Za-z0-9_.=-]{1,200}){0,50}")
_SHORT = re.compile(r"[A-Za-z0-9_.,:+= -]{1,200}")


def request_headers(api: str, request: web.Request) -> tuple[tuple[str, str], ...]:
    found = {"anthropic-version": "2023-06-01"} if api == "anthropic" else {}
    for name in _OF_REQUESTS[api]:
        if name in request.headers:
            found[name] = _checked(name, ",".join(request.headers.getall(name)))
    return tuple(found.items())


def request_query(request: web.Request) -> str:
    given = request.query.items() if request.query_string else ()
    return urlencode([(name, _checked(name, text)) for name, text in given if name in _PARAMETERS])


def reply_headers(headers: Mapping[str, str], echoes: EchoFilter) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if _OF_REPLIES.fullmatch(name) and _SHORT.fullmatch(value)
        if not echoes.is_in(value.encode())
    }


def _checked(name: str, text: str) -> str:
    if not _WORDS.fullmatch(text):
        raise Refusal(Code.ERR721, f"'{name}' takes letters, digits and any of _ . = - alone.")
    return text
