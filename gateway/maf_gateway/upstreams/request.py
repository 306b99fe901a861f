"""Builds a tool's HTTP request from validated arguments. An argument is always data in it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, unquote

from multidict import CIMultiDict
from yarl import URL

from maf_gateway import forms, media
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.schema.spec import Encoding
from maf_gateway.upstreams import multipart
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.on_behalf_of import OnBehalfOf
from maf_gateway.upstreams.serialization import Serializer, Value, unescaped
from maf_gateway.upstreams.uploads import Contents

MAX_URL_BYTES = 8000
MAX_HEADER_BYTES = 8000

_CONTENT_TYPES = {
    "json": media.JSON,
    "form": media.FORM,
    "multipart": multipart.MEDIA_TYPE,
    "text": "text/plain; charset=utf-8",
    "binary": "application/octet-stream",
}

# Some servers decode %2F, or drop what follows `;`, before they resolve dot segments.
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_EMPTY_SEGMENT = re.compile(r"(?:^|[/\\])(?:$|[/\\])")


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
    extra_s: float = 0
    """How much longer than the tool's timeout the reply may take."""
    names_resource: bool = False
    """Its OAuth token is asked for with the endpoint as `resource` (RFC 8707)."""
    on_behalf_of: OnBehalfOf | None = None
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
    nested: tuple[str, ...] = ()
    """Arguments that came with brackets, although policy does not send them so."""
    unindexed: tuple[str, ...] = ()
    """Arguments whose lists came as name[]."""


def build_request(
    endpoint: Endpoint,
    arguments: dict[str, Json],
    framing: Framing | None = None,
    contents: Contents | None = None,
) -> Request:
    headers = CIMultiDict([(name, value.render()) for name, value in endpoint.headers.items()])
    query = {key: Value("", value.render()) for key, value in endpoint.query.items()}
    body: dict[str, Value] = {}
    whole = endpoint.whole_body
    if framing:
        body = {name: Value(name, arguments[name]) for name in framing.repeated}
        whole = whole or framing.whole_body
        if framing.accept:
            headers.setdefault("Accept", framing.accept)
    for name, value in arguments.items():
        location, wire_name = endpoint.placements.get(name) or (endpoint.default_location, name)
        if name == whole:
            location = "body"
        elif name in endpoint.separators:
            value = _joined(name, value, endpoint.separators[name])
        if location == "header" and value is not None:
            headers[wire_name] = _header(name, value)
        elif location in ("query", "body"):
            part = body if location == "body" else query
            if wire_name in part or (part is query and wire_name in endpoint.reserved_query):
                raise invalid_argument(name, "this name is reserved; leave it out")
            part[wire_name] = Value(name, value)

    framing = framing or Framing(endpoint.encoding or "json", endpoint.content_type)
    serializer = Serializer(endpoint, framing.nested, framing.unindexed, contents or {})
    target = path_of(endpoint, arguments)
    queries = (
        _fill(endpoint.own_query, endpoint, arguments, _in_query),
        serializer.form(query) if query else "",
    )
    if any(queries):
        target += "?" + "&".join(filter(None, queries))
    if len(target) > MAX_URL_BYTES:
        raise Refusal(Code.ERR723, f"The arguments make a URL of over {MAX_URL_BYTES} bytes.")
    url = URL(endpoint.origin + target, encoded=True)

    if framing.encoding is None or (not body and endpoint.default_location != "body"):
        return Request(endpoint, url, headers, None)
    data, own_type = serializer.body(body, framing.encoding, whole)
    if framing.encoding == "multipart":
        headers.popall("Content-Type", None)
    content_type = own_type or framing.content_type or _CONTENT_TYPES[framing.encoding]
    headers.setdefault("Content-Type", content_type)
    return Request(endpoint, url, headers, data)


def sent_as(endpoint: Endpoint, framing: Framing) -> str | None:
    """How a proxied request goes to the tool, if the policy itself would not send it so."""
    differences = [f"brackets in '{name}'" for name in sorted(framing.nested)]
    if framing.encoding is not None:
        usual = endpoint.content_type or _CONTENT_TYPES[endpoint.encoding or "json"]
        described = framing.content_type or _CONTENT_TYPES[framing.encoding]
        if framing.whole_body:
            described += f", with '{framing.whole_body}' as the whole body"
        differences[:0] = [] if described == usual else [described]
    return ", with ".join(differences) or None


def path_of(endpoint: Endpoint, arguments: dict[str, Json]) -> str:
    return _fill(endpoint.path, endpoint, arguments, _in_path)


def _fill(
    parts: tuple[str, ...],
    endpoint: Endpoint,
    arguments: dict[str, Json],
    escape: Callable[[Endpoint, str, str], str],
) -> str:
    if len(parts) == 1:
        return parts[0]
    filled = list(parts)
    for index in range(1, len(parts), 2):
        name = parts[index]
        value = arguments.get(name)
        if name in endpoint.separators:
            value = _joined(name, value, endpoint.separators[name])
        if value is None or value == "" or isinstance(value, dict | list):
            raise invalid_argument(name, "it must be a number, a boolean or text that is not empty")
        filled[index] = escape(endpoint, name, forms.as_text(value))
    return "".join(filled)


def _in_query(endpoint: Endpoint, name: str, text: str) -> str:
    return quote(text, safe=unescaped(endpoint, name))


def _in_path(endpoint: Endpoint, name: str, text: str) -> str:
    takes_slashes = name in endpoint.with_slashes
    # A server that takes a path may well decode it once more.
    read = unquote(text) if takes_slashes else text
    if _DOT_SEGMENT.search(text) or _DOT_SEGMENT.search(read):
        raise invalid_argument(name, "'.' and '..' cannot be path segments")
    if takes_slashes and _EMPTY_SEGMENT.search(read):
        raise invalid_argument(name, "it cannot start or end with a slash, or have two in a row")
    return quote(text, safe=unescaped(endpoint, name) + "/" * takes_slashes)


def _joined(name: str, value: Json, separator: str) -> Json:
    """An object is written as its names and values in turn, as OpenAPI's `explode: false` says."""
    if isinstance(value, dict):
        value = [text for member in value.items() if member[1] is not None for text in member]
    if not isinstance(value, list):
        return value
    texts = [forms.as_text(item) for item in value]
    if any(separator in text for text in texts):
        raise invalid_argument(name, f"an item cannot hold '{separator}'")
    return separator.join(texts) if texts else None


def _header(name: str, value: Json) -> str:
    text = forms.as_text(value)
    if not (text.isascii() and text.isprintable()) or len(text) > MAX_HEADER_BYTES:
        raise invalid_argument(name, f"it must be at most {MAX_HEADER_BYTES} printable ASCII bytes")
    return text
