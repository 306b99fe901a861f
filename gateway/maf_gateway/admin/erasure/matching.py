"""Recognises one value in stored data: as text, as a fingerprint and as a placeholder."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from maf_gateway import jsondata
from maf_gateway.audit.record import (
    USER_TYPE,
    PiiFinding,
    task_label,
    user_placeholder,
    value_fingerprint,
)
from maf_gateway.jsondata import Json
from maf_gateway.keys import Fingerprints
from maf_gateway.masking import placeholder_of
from maf_pii import PLACEHOLDER, Known, ScanError, canonical
from maf_pii.encodings.layers import decoded_texts
from maf_pii.normalization import normalize

ERASED = "<ERASED>"
"""Takes the place of a user's or a task's id."""

_USER_PLACEHOLDER = re.compile(r"<(\w+)_[0-9a-f]{20}>")
_NUMBER = re.compile(r"[0-9 ()+./-]+(?:(?:x|ext\.?) ?[0-9]+)?")
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_JOINED_BEFORE = re.compile(r"(?:[A-Za-z0-9]|[A-Za-z0-9][._+-])\Z")
_JOINED_AFTER = re.compile(r"[._-]?[A-Za-z0-9]")
_INSIDE_A_WORD = re.compile(r"[A-Za-z0-9]{2}")
_SHORTEST_IN_TEXT = 4
_SHORTEST_GROUPED_NUMBER = 7
_WINDOW = 2**16
_OVERLAP = 2**12


class Matcher:
    def __init__(self, value: str, keyed: Fingerprints) -> None:
        self.value, self._keyed = value, keyed
        self._text = normalize(value).text.strip()
        self._task = task_label(keyed, value)
        self.fingerprint = cache(self._fingerprint)
        size, is_number = sum(map(str.isalnum, self._text)), _NUMBER.fullmatch(self._text)
        # In running text, a short id such as 42 is more often something else.
        self._is_short = self._text.isascii() and size < _SHORTEST_IN_TEXT
        # With other punctuation, these are someone else's.
        self._is_literal = bool(
            "@" in self._text
            or _IPV4.fullmatch(self._text)
            or (is_number and size < _SHORTEST_GROUPED_NUMBER)
        )
        self._is_long_number = bool(is_number) and not self._is_literal
        self._known = Known([("phone" if self._is_long_number else "person", value)])

    def __repr__(self) -> str:
        return "Matcher()"

    def is_among(self, findings: Iterable[PiiFinding] | None) -> bool:
        return any(one.fingerprint == self.fingerprint(one.type) for one in findings or ())

    def is_value(self, pii_type: str, text: str) -> bool:
        """Whether a value that was taken for this type is the one sought, or has it inside."""
        return canonical(pii_type, text) == canonical(pii_type, self.value) or self.is_in(text)

    def is_user(self, label: str | None) -> bool:
        if found := _USER_PLACEHOLDER.fullmatch(label or ""):
            pii_type = found[1].lower()
            text = self.value if pii_type == USER_TYPE else canonical(pii_type, self.value)
            return label == user_placeholder(self._keyed, pii_type, text)
        return label == self.value != ERASED

    def is_task(self, label: str | None) -> bool:
        return label not in (None, ERASED) and (label == self._task or self.is_in(label))

    def has_placeholder(self, data: bytes, scope: str) -> bool:
        text = data.decode(errors="replace")
        return any(
            placeholder_of(self._keyed, scope, pii_type, self.fingerprint(pii_type)) in text
            for pii_type in {found[1].lower() for found in PLACEHOLDER.finditer(text)}
        )

    def is_in_json(self, data: bytes) -> bool:
        try:
            return self.is_in(jsondata.decode(data))
        except (RecursionError, ValueError):
            return self.is_in(data.decode(errors="replace"))

    def is_in(self, value: Json) -> bool:
        """In any key, string or number, however it is formatted or encoded."""
        texts = list(_texts(value, with_numbers=not self._is_short))
        if self._is_short:
            return self._text in texts
        return self._known.may_be_in(texts) and any(
            self._is_written_in(normalize(layer).text)
            for text in texts
            for layer in decoded_texts(text)
        )

    def _is_written_in(self, text: str) -> bool:
        try:
            return any(
                self._stands_alone(text, at + start, at + end)
                for at in range(0, len(text), _WINDOW)
                for start, end, _ in self._known.find(text[at : at + _WINDOW + _OVERLAP])
            )
        except ScanError:
            return True  # Only a text that is full of the value's own start is this costly.

    def _stands_alone(self, text: str, start: int, end: int) -> bool:
        if self._is_literal:
            is_joined = _JOINED_BEFORE.search(text[max(start - 2, 0) : start])
            is_equal = text[start:end].casefold() == _trimmed(self._text).casefold()
            return is_equal and not (is_joined or _JOINED_AFTER.match(text, end))
        edges = (at - 1 for at in (start, end) if at)
        return self._is_long_number or not any(_INSIDE_A_WORD.match(text, at) for at in edges)

    def _fingerprint(self, pii_type: str) -> str:
        return value_fingerprint(self._keyed, pii_type, canonical(pii_type, self.value))


def _trimmed(text: str) -> str:
    """A hit runs from the first letter or digit to the last."""
    return re.sub(r"\A[\W_]+|[\W_]+\Z", "", text)


def _texts(value: Json, *, with_numbers: bool) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            # A placeholder's type and tag are not the caller's text.
            yield PLACEHOLDER.sub("<>", value) if "<" in value else value
        elif isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            waiting += value
        elif with_numbers and isinstance(value, int) and not isinstance(value, bool):
            yield str(value)
