"""Puts values in place of placeholders, in the encoding that each placeholder is written in."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote

from maf_gateway import jsondata

OPENS_PLACEHOLDER = r"(<|%3[Cc]|&lt;|\\u003[Cc])"

_PLACEHOLDER = re.compile(
    rf"{OPENS_PLACEHOLDER}([A-Z][A-Z0-9_]{{0,47}}_[0-9a-f]{{10}})(?:>|%3[Ee]|&gt;|\\u003[Ee])"
)


def placeholders_in(text: str) -> Iterator[str]:
    return (f"<{match[2]}>" for match in _PLACEHOLDER.finditer(text))


def with_values(text: str, value_of: Callable[[str], str | None], *, in_json: bool = False) -> str:
    def written(match: re.Match[str]) -> str:
        if (value := value_of(f"<{match[2]}>")) is None:
            return match[0]
        if match[1][0] in "%&":
            value = quote(value, safe="") if match[1][0] == "%" else html.escape(value)
        is_json = in_json or match[1][0] == "\\"
        return jsondata.encode(value).decode()[1:-1] if is_json else value

    return _PLACEHOLDER.sub(written, text)
