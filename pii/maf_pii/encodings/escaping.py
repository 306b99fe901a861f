"""What the encodings that escape single characters have in common."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from maf_pii.normalization import View

# Given new text and the written text that it replaces, returns how to write the new text.
Encode = Callable[[str, str], str]


class Escaping(NamedTuple):
    decode: Callable[[str], View]
    encode: Encode


class Component(NamedTuple):
    """A parameter's value, or some other stretch of a text that holds escapes."""

    start: int
    end: int
    escaping: Escaping
    is_escaped: bool
    name: str = ""
    """The name of its field, such as a parameter of a query or a form."""


def byte_escapes(mark: str) -> re.Pattern[str]:
    """Return a regex for one character that is written as bytes in hex, each after the mark."""
    more = f"(?:{mark}[89ab][0-9a-f])"
    return re.compile(
        f"(?i){mark}(?:[cd][0-9a-f]{more}|e[0-9a-f]{more}{{2}}|f[0-4]{more}{{3}}|[0-9a-f]{{2}})"
    )


def decoded_bytes(escapes: re.Pattern[str], text: str) -> Iterator[tuple[int, int, str]]:
    """Yield each escape's range and character. A byte that is not UTF-8 is read as Latin-1."""
    for escape in escapes.finditer(text):
        data = bytes.fromhex(escape[0].replace(escape[0][0], ""))
        character = chr(data[0]) if len(data) == 1 else data.decode("utf-8", "replace")[0]
        yield escape.start(), escape.end(), character
