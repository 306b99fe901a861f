"""Parses a string that holds JSON, and maps edits back to its tokens."""

import json
import re
from collections.abc import Iterator
from typing import Any, cast

from maf_pii.scan.edits import Edit, Leaf, Members, Token

OPENS_JSON = re.compile(r'[\ufeff \t\r\n]{0,4096}+[\[{"]')
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s\ufeff,:\[\]{}"]++')


class Number:
    """A number as it was written, so that no size or precision is lost."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


class _DuplicateKey(str):
    """A repeated key in an object. It equals only itself, so both values are kept and scanned."""

    __slots__ = ()

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record = {}
        for key, value in pairs:
            record[_DuplicateKey(key) if key in record else key] = value
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_record, parse_int=Number, parse_float=Number, strict=False
)


def decode(text: str) -> Any:
    """Return the object, list or string that the text encodes, or None."""
    try:
        return _DECODER.decode(text.lstrip("\ufeff"))
    except json.JSONDecodeError:
        return None


def locate(text: str, value: Any, edit: Edit) -> list[Token]:
    """Pair each edit with its token. The value's scalars come in the order of the text's."""
    tokens: list[Token] = []
    _pair(_SCALAR.finditer(text), value, edit, None, tokens)
    return tokens


def _pair(
    scalars: Iterator[re.Match[str]],
    value: Any,
    edit: Edit | None,
    record: dict[str, Any] | None,
    tokens: list[Token],
) -> None:
    if not isinstance(value, dict | list):
        scalar = next(scalars)
        if edit:
            tokens.append(Token(scalar.start(), scalar.end(), value, cast(Leaf, edit), record))
        return
    members = edit if isinstance(edit, Members) else Members({})
    key: Any
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(value, dict):
            _pair(scalars, key, members.keys.get(key) if members.keys else None, value, tokens)
        _pair(scalars, member, members.values.get(key), None, tokens)
