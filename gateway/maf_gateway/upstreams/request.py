"""Builds a tool's HTTP request from validated arguments. An argument is always data in it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from multidict import CIMultiDict
from yarl import URL

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.endpoints import Endpoint

MAX_URL_BYTES = 8000
MAX_HEADER_BYTES = 8000

# Some servers decode %2F, or drop what follows `;`, before they resolve dot segments.
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


@dataclass(slots=True, repr=False)
class Request:
    endpoint: Endpoint
    url: URL
    headers: CIMultiDict[str]
    body: bytes | None


def build_request(endpoint: Endpoint, arguments: dict[str, Json]) -> Request:
    headers = CIMultiDict([(name, value.render()) for name, value in endpoint.headers.items()])
    query: dict[str, Json] = {name: value.render() for name, value in endpoint.query.items()}
    body: dict[str, Json] = {}
    for name, value in arguments.items():
        location, wire_name = endpoint.placements.get(name) or (endpoint.default_location, name)
        if location == "header" and value is not None:
            headers[wire_name] = _header(name, value)
        elif location in ("query", "body"):
            part = body if location == "body" else query
            if wire_name in part or (part is query and wire_name in endpoint.reserved_query):
                raise invalid_argument(name, "this name is reserved; leave it out")
            part[wire_name] = value

    target = _fill(endpoint.path, arguments, in_path=True)
    queries = (_fill(endpoint.own_query, arguments, in_path=False), _urlencode(query))
    if any(queries):
        target += "?" + "&".join(filter(None, queries))
    if len(target) > MAX_URL_BYTES:
        raise Refusal(Code.ERR723, f"The arguments make a URL of over {MAX_URL_BYTES} bytes.")
    url = URL(endpoint.origin + target, encoded=True)

    if not body and endpoint.default_location != "body":
        return Request(endpoint, url, headers, None)
    if endpoint.form:
        headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
        return Request(endpoint, url, headers, _urlencode(body).encode())
    headers.setdefault("Content-Type", "application/json")
    return Request(endpoint, url, headers, jsondata.encode(body))


def _text(value: Json) -> str:
    return value if isinstance(value, str) else jsondata.encode(value).decode()


def _urlencode(values: dict[str, Json]) -> str:
    """A list repeats its name, and null is left out."""
    if not values:
        return ""
    pairs = [
        (name, _text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    # Long names with long lists would otherwise multiply.
    if sum(len(name) for name, _ in pairs) > 16 * 2**20:
        raise Refusal(Code.ERR723, "The arguments are too large to send as a query or form.")
    return urlencode(pairs, quote_via=quote)


def _fill(parts: tuple[str, ...], arguments: dict[str, Json], *, in_path: bool) -> str:
    if len(parts) == 1:
        return parts[0]
    filled = list(parts)
    for index in range(1, len(parts), 2):
        name = parts[index]
        value = arguments.get(name)
        if value is None or value == "" or isinstance(value, dict | list):
            raise invalid_argument(name, "it must be a number, a boolean or text that is not empty")
        text = _text(value)
        if in_path and _DOT_SEGMENT.search(text):
            raise invalid_argument(name, "'.' and '..' cannot be path segments")
        filled[index] = quote(text, safe="")
    return "".join(filled)


def _header(name: str, value: Json) -> str:
    text = _text(value)
    if not (text.isascii() and text.isprintable()) or len(text) > MAX_HEADER_BYTES:
        raise invalid_argument(name, f"it must be at most {MAX_HEADER_BYTES} printable ASCII bytes")
    return text
