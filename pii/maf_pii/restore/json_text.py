"""Writes restored values into a string that holds JSON, and leaves the rest as it was typed."""

import json
from collections.abc import Iterator
from typing import Any

from maf_pii.restore.masked_texts import scalar_text
from maf_pii.scan import embedded_json


def parsed(text: str) -> Any:
    """Return the object or list that the text encodes, or None."""
    value = embedded_json.decode(text) if embedded_json.OPENS_JSON.match(text) else None
    return value if isinstance(value, dict | list) else None


def spellings_in(text: str, value: Any) -> dict[str, str]:
    """Return how the text writes each string that it escapes."""
    tokens = zip(_scalars(value), embedded_json._SCALAR.findall(text), strict=True)
    return {scalar_text(scalar): token for scalar, token in tokens if "\\" in token}


def rewritten(text: str, old: Any, new: Any, spellings: dict[str, str]) -> str:
    """`old` is what the text decodes to, and `new` is a value of the same shape."""
    pieces, done = [], 0
    tokens = embedded_json._SCALAR.finditer(text)
    for token, before, after in zip(tokens, _scalars(old), _scalars(new), strict=True):
        if after is before:
            continue
        written = scalar_text(after)
        if isinstance(after, str):
            written = spellings.get(written) or json.dumps(written, ensure_ascii=False)
        pieces += [text[done : token.start()], written]
        done = token.end()
    return "".join([*pieces, text[done:]]) if pieces else text


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield key
            yield from _scalars(member)
    elif isinstance(value, list):
        for member in value:
            yield from _scalars(member)
    else:
        yield value
