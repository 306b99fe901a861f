"""Builds a tool's HTTP request from validated arguments. An argument is always data in it."""

from __future__ import annotations

import base64
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from multidict import CIMultiDict
from yarl import URL

from maf_gateway import forms, jsondata, media
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.schema.spec import Encoding
from maf_gateway.upstreams.answer import Answer

MAX_URL_BYTES = 8000
MAX_HEADER_BYTES = 8000

_CONTENT_TYPES = {
    "json": media.JSON,
    "form": media.FORM,
    "text": "text/plain; charset=utf-8",
    "binary": "application/octet-stream",
}

# Some servers decode %2F, or drop what follows `;`, before they resolve dot segments.
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


@dataclass(slots=True, repr=False)
class Request:
    endpoint: Endpoint
    url: URL
    headers: CIMultiDict[str]
    body: bytes | None
    reads_failures: bool = False
    """Read the body of a 5xx too."""
    on_event: Callable[[Answer], Awaitable[bool]] | None = None
    """Gets each event of a stream as it comes, and says whether to go on."""
    on_headers: Callable[[Mapping[str, str], bool], Awaitable[bool]] | None = None
    """Gets the reply's headers and whether a stream follows, and says whether to go on."""
    keeps_events: bool = True
    reply_headers: Mapping[str, str] | None = None


class Framing(NamedTuple):
    """How a proxied request's body came, and so how it goes on."""

    encoding: Encoding | None
    content_type: str | None = None
    whole_body: str | None = None
    """Set when a body that policy does not describe was taken as one argument."""
    repeated: tuple[str, ...] = ()
    """Path arguments that the body holds too."""
    accept: str | None = None


def build_request(
    endpoint: Endpoint, arguments: dict[str, Json], framing: Framing | None = None
) -> Request:
    headers = CIMultiDict([(name, value.render()) for name, value in endpoint.headers.items()])
    query: dict[str, Json] = {name: value.render() for name, value in endpoint.query.items()}
    body: dict[str, Json] = {}
    whole = endpoint.whole_body
    if framing:
        body = {name: arguments[name] for name in framing.repeated}
        whole = whole or framing.whole_body
        if framing.accept:
            headers.setdefault("Accept", framing.accept)
    for name, value in arguments.items():
        location, wire_name = endpoint.placements.get(name) or (endpoint.default_location, name)
        if name == whole:
            location = "body"
        elif isinstance(value, list) and name in endpoint.separators:
            value = _joined(name, value, endpoint.separators[name])
        if location == "header" and value is not None:
            headers[wire_name] = _header(name, value)
        elif location in ("query", "body"):
            part = body if location == "body" else query
            if wire_name in part or (part is query and wire_name in endpoint.reserved_query):
                raise invalid_argument(name, "this name is reserved; leave it out")
            part[wire_name] = value

    target = _fill(endpoint.path, arguments, endpoint.separators, in_path=True)
    queries = (
        _fill(endpoint.own_query, arguments, endpoint.separators, in_path=False),
        forms.encode(query),
    )
    if any(queries):
        target += "?" + "&".join(filter(None, queries))
    if len(target) > MAX_URL_BYTES:
        raise Refusal(Code.ERR723, f"The arguments make a URL of over {MAX_URL_BYTES} bytes.")
    url = URL(endpoint.origin + target, encoded=True)

    framing = framing or Framing(endpoint.encoding or "json", endpoint.content_type)
    if framing.encoding is None or (not body and endpoint.default_location != "body"):
        return Request(endpoint, url, headers, None)
    headers.setdefault("Content-Type", framing.content_type or _CONTENT_TYPES[framing.encoding])
    return Request(endpoint, url, headers, _encoded(body, framing.encoding, whole))


def sent_as(endpoint: Endpoint, framing: Framing) -> str | None:
    """How a proxied body goes to the tool, if that is not how the policy itself would send it."""
    if framing.encoding is None:
        return None
    usual = endpoint.content_type or _CONTENT_TYPES[endpoint.encoding or "json"]
    described = framing.content_type or _CONTENT_TYPES[framing.encoding]
    if framing.whole_body:
        return f"{described}, with '{framing.whole_body}' as the whole body"
    return None if described == usual else described


def _encoded(body: dict[str, Json], encoding: Encoding, whole: str | None) -> bytes:
    value = body.get(whole) if whole else body
    with suppress(ValueError):
        if encoding == "json":
            return jsondata.encode(value)
        if encoding == "form" and isinstance(value, dict):
            return forms.encode(value).encode()
        if encoding != "form" and isinstance(value, str):
            return value.encode() if encoding == "text" else base64.b64decode(value, validate=True)
    needed = {"form": "an object", "text": "text", "binary": "base64"}[encoding]
    raise invalid_argument(whole or "", f"it must be {needed}")


def _fill(
    parts: tuple[str, ...],
    arguments: dict[str, Json],
    separators: Mapping[str, str],
    *,
    in_path: bool,
) -> str:
    if len(parts) == 1:
        return parts[0]
    filled = list(parts)
    for index in range(1, len(parts), 2):
        name = parts[index]
        value = arguments.get(name)
        if isinstance(value, list) and name in separators:
            value = _joined(name, value, separators[name])
        if value is None or value == "" or isinstance(value, dict | list):
            raise invalid_argument(name, "it must be a number, a boolean or text that is not empty")
        text = forms.as_text(value)
        if in_path and _DOT_SEGMENT.search(text):
            raise invalid_argument(name, "'.' and '..' cannot be path segments")
        filled[index] = quote(text, safe="," if separators.get(name) == "," else "")
    return "".join(filled)


def _joined(name: str, items: list[Json], separator: str) -> str | None:
    texts = [forms.as_text(item) for item in items]
    if any(separator in text for text in texts):
        raise invalid_argument(name, f"an item cannot hold '{separator}'")
    return separator.join(texts) if texts else None


def _header(name: str, value: Json) -> str:
    text = forms.as_text(value)
    if not (text.isascii() and text.isprintable()) or len(text) > MAX_HEADER_BYTES:
        raise invalid_argument(name, f"it must be at most {MAX_HEADER_BYTES} printable ASCII bytes")
    return text
