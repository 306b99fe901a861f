"""Queries and form bodies."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import parse_qs, quote

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json

_MAX_NAME_BYTES = 16 * 2**20


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else jsondata.encode(value).decode()


def items_of(value: Json) -> list[Json]:
    """A list repeats its name, and null is left out."""
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def encode(values: dict[str, Json]) -> str:
    return join((name, item, "") for name, value in values.items() for item in items_of(value))


def join(fields: Iterable[tuple[str, Json, str]]) -> str:
    """Each field is a name, a value, and the characters that the value keeps unescaped."""
    pairs, name_bytes = [], 0
    for name, value, safe in fields:
        # Long names with long lists would otherwise multiply.
        if (name_bytes := name_bytes + len(name)) > _MAX_NAME_BYTES:
            raise Refusal(Code.ERR723, "The arguments are too large to send as a query or form.")
        pairs.append(f"{quote(name, safe='')}={quote(as_text(value), safe=safe)}")
    return "&".join(pairs)


def decode(text: str) -> dict[str, list[str]]:
    """Raises ValueError unless it is UTF-8."""
    return parse_qs(text, keep_blank_values=True, errors="strict")
