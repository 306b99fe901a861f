"""Queries and form bodies."""

from __future__ import annotations

from urllib.parse import parse_qs, quote, urlencode

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json

_MAX_NAME_BYTES = 16 * 2**20


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else jsondata.encode(value).decode()


def encode(values: dict[str, Json]) -> str:
    """A list repeats its name, and null is left out."""
    if not values:
        return ""
    pairs = [
        (name, as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    # Long names with long lists would otherwise multiply.
    if sum(len(name) for name, _ in pairs) > _MAX_NAME_BYTES:
        raise Refusal(Code.ERR723, "The arguments are too large to send as a query or form.")
    return urlencode(pairs, quote_via=quote)


def decode(text: str) -> dict[str, list[str]]:
    """Raises ValueError unless it is UTF-8."""
    return parse_qs(text, keep_blank_values=True, errors="strict")
