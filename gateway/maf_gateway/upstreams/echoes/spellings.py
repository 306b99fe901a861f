"""The ways in which a reply can spell one secret, as RE2 patterns."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote_plus

import re2

# A shorter secret is matched only as a whole word, or it would eat into ordinary text.
LONG = 8

# Every reply is searched for this many characters of each form, so a long token costs no more.
_ANCHOR = 16
_NAMED_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}
_URL_SAFE = {"+": "-", "/": "_"}
# With any indentation, and as JSON, a URL, a form or XML writes it.
_LINE_BREAK = r"(?:[\s+]|\\+(?:[nrt]|u000[adAD])|%(?:25)?(?:0[9adAD]|20)|&#(?:1[03]|x0?[adAD]);)*"


class Spelling:
    """One form of a secret. Compiling a long one is slow, so it waits until a reply may hold it."""

    def __init__(self, form: str, pattern_of: Callable[[str], str]) -> None:
        self._form, self._pattern_of = form, pattern_of
        self.is_long = len(form) >= LONG
        self.anchor = pattern_of(form[-_ANCHOR:])

    @cached_property
    def suspected(self) -> Any:
        return compiled(self.anchor)

    @cached_property
    def exact(self) -> Any:
        pattern = self._pattern_of(self._form)
        if not self.is_long:
            pattern = _edge(self._form[0]) + pattern + _edge(self._form[-1])
        return compiled(pattern)

    def unescaped(self) -> set[str]:
        if self._pattern_of is _hex:
            return {self._form, self._form.upper()}
        if self._pattern_of is _base64:
            return {self._form, self._form.translate(str.maketrans(_URL_SAFE))}
        return {self._form}


def spellings_of(secret: str) -> list[Spelling]:
    found = [Spelling(secret, _plain)]
    if len(secret) >= LONG:
        found.append(Spelling(secret.encode().hex(), _hex))
        # OAuth's Basic header holds a secret that was URL-encoded first.
        for text in dict.fromkeys((secret, quote_plus(secret))):
            found += (Spelling(form, _base64) for form in _base64_forms(text.encode()))
    return found


def secret_parts(value: str) -> set[str]:
    """The value, and what is secret in `Bearer x`, `Basic x` or `whsec_x`."""
    parts = {value, value.removeprefix("whsec_")}
    scheme, _, rest = value.partition(" ")
    if scheme.isalpha():
        parts.add(rest)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            parts.add(base64.b64decode(rest).decode().partition(":")[2])
    return parts - {""}


def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.max_mem = 256 * 2**20
    options.log_errors = False
    return re2.compile(pattern, options)


def _base64_forms(data: bytes) -> Iterator[str]:
    """Base64 of a longer text holds the data at one of three alignments."""
    for shift, skip in enumerate((0, 2, 3)):
        end = (shift + len(data)) * 4 // 3
        yield base64.b64encode(bytes(shift) + data)[skip:end].decode()


def _plain(form: str) -> str:
    return "".join(_character(character, len(form) >= LONG) for character in form)


def _hex(form: str) -> str:
    return _LINE_BREAK.join(f"[{digit}{digit.upper()}]" for digit in form)


def _base64(form: str) -> str:
    return _LINE_BREAK.join(map(_base64_digit, form))


def _base64_digit(digit: str) -> str:
    return f"(?:{_character(digit, True)}|{_URL_SAFE[digit]})" if digit in _URL_SAFE else digit


@lru_cache(maxsize=1024)
def _character(character: str, in_long: bool) -> str:
    """Matches it as JSON, a URL, a form or HTML may write it."""
    if character.isascii() and character.isalnum():
        return character
    code, units = ord(character), character.encode("utf-16-be").hex(" ", 2).split()
    options = [
        r"\\*" + re2.escape(character),
        "".join(rf"\\+u{unit}" for unit in units),
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if character == " ":
        options.append(r"\+")
    if character == "+" and in_long:
        options.append(" |%20")
    if name := _NAMED_ENTITIES.get(character):
        options.append(f"&{name};")
    return f"(?i:{'|'.join(options)})"


def _edge(character: str) -> str:
    return r"\b" if character.isascii() and character.isalnum() else ""
