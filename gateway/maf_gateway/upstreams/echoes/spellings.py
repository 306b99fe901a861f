"""The ways in which a reply can spell one secret, as RE2 patterns."""

from __future__ import annotations

import base64
from collections.abc import Iterator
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


class Secret:
    """Its patterns are compiled only once a reply may hold it."""

    def __init__(self, text: str) -> None:
        self.text, self.is_long = text, len(text) >= LONG
        self._hex = text.encode().hex() if self.is_long else ""
        # OAuth's Basic header holds a secret that was URL-encoded first.
        encoded = dict.fromkeys((text, quote_plus(text))) if self.is_long else {}
        self._base64 = [form for plain in encoded for form in _base64_forms(plain.encode())]
        self.anchor = self._pattern(slice(-_ANCHOR, None))

    @cached_property
    def suspected(self) -> Any:
        return compiled(self.anchor)

    @cached_property
    def exact(self) -> Any:
        pattern = self._pattern(slice(None))
        if not self.is_long:
            pattern = _edge(self.text[0]) + pattern + _edge(self.text[-1])
        return compiled(pattern)

    def forms(self) -> set[str]:
        """As they are with nothing escaped or wrapped."""
        url_safe = (form.translate(str.maketrans(_URL_SAFE)) for form in self._base64)
        return {self.text, self._hex, self._hex.upper(), *self._base64, *url_safe}

    def _pattern(self, part: slice) -> str:
        options = ["".join(_character(c, self.is_long) for c in self.text[part])]
        if self._hex:
            digits = (f"[{c}{c.upper()}]" for c in self._hex[part])
            options.append(_LINE_BREAK.join(digits))
        options += (_LINE_BREAK.join(map(_base64_digit, form[part])) for form in self._base64)
        return "|".join(options)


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
