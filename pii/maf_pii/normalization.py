"""Normalises Unicode variants and escapes that would hide a value, and maps offsets back."""

import io
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain

from maf_pii.lazy_regex import lazy

# Replaces text that is already masked or matched. No rule matches across it.
GAP = "\ufffc"

HAN = "\u3400-\u9fff"

_INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u180b-\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u20e3\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
_INVISIBLE_RUN = lazy(f"[{_INVISIBLE}]+")
_ESCAPE = lazy(rf"[{_INVISIBLE}]+|\\u[0-9a-fA-F]{{4}}|\\[nrt](?![a-z])")


def _plain_forms() -> dict[int, str]:
    forms = dict.fromkeys([*range(0x2010, 0x2016), 0x2212, 0xFE58], "-")
    forms |= dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
    forms[0x2019] = "'"
    forms[0x2206] = "Δ"  # Text taken from a PDF has the operator for the letter.
    del forms[0x2014]  # An em dash separates clauses, not digit groups.
    for block in (range(0xFF01, 0xFF5F), range(0xFE50, 0xFE6C), range(0x1D400, 0x1D800)):
        for point in block:
            plain = unicodedata.normalize("NFKC", chr(point))
            if len(plain) == 1 and plain.isascii():
                forms[point] = plain
    for zero in (0x0660, 0x06F0, 0x0966, 0x09E6, 0x0E50):
        forms |= {zero + digit: str(digit) for digit in range(10)}
    return forms


_PLAIN = _plain_forms()
_VARIANT_RUN = lazy(
    "[\u00a0\u0660-\u06f9\u0966-\u096f\u09e6-\u09ef\u0e50-\u0e59\u2000-\u205f\u2206\u2212\u3000"
    "\ufe50-\ufe6b\uff01-\uff5e\U0001d400-\U0001d7ff]{1,4096}"
)
_STRIDE = 1 << 16


def to_half_width(text: str) -> str:
    """Convert full-width and other variant characters to ASCII. Offsets do not change."""
    if text.isascii():
        return text
    if len(text) > _STRIDE:
        return "".join(
            [to_half_width(text[at : at + _STRIDE]) for at in range(0, len(text), _STRIDE)]
        )
    return _VARIANT_RUN.sub(lambda run: run[0].translate(_PLAIN), text)


def plain(text: str) -> str:
    """Return the text in half-width characters, with invisible characters removed."""
    return text if text.isascii() else _INVISIBLE_RUN.sub("", to_half_width(text))


class View:
    """A text with some ranges replaced by one character or none, which can map offsets back."""

    __slots__ = ("_runs", "_source", "text")
    _runs: "tuple[array[int], array[int], array[int]]"

    def __init__(self, text: str) -> None:
        self.text = text
        self._source: View | None = None

    def replacing(self, changes: Iterable[tuple[int, int, str]]) -> "View":
        """Apply changes that are in order and do not overlap."""
        changes = iter(changes)
        if not (first := next(changes, None)):
            return self
        # Each run begins at `starts[i]` in the view and at `resumes[i]` in this text. A run that is
        # one new character stands for `extras[i]` more. Arrays keep a text of escapes small.
        starts, resumes, extras = (array("I", [0]) for _ in range(3))
        text = io.StringIO(newline="")
        done = length = 0
        for start, end, new in chain([first], changes):
            text.write(self.text[done:start] + new)
            length += start - done
            if new:
                starts.append(length)
                resumes.append(start)
                extras.append(end - start - 1)
                length += 1
            starts.append(length)
            resumes.append(end)
            extras.append(0)
            done = end
        view = View(text.getvalue() + self.text[done:])
        view._source, view._runs = self, (starts, resumes, extras)
        return view

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Map a non-empty range of this view to offsets in the original text."""
        if self._source is None:
            return start, end
        starts, resumes, extras = self._runs
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        return self._source.original(
            resumes[first] + start - starts[first],
            resumes[last] + end - starts[last] + extras[last],
        )


def _unescape(escape: str) -> str:
    if escape[0] != "\\":
        return ""
    return plain(chr(int(escape[2:], 16))) if escape[1] == "u" else "\n"


def normalize(text: str) -> View:
    """Return the view that rules search: half-width, with no invisible characters or escapes."""
    view = View(to_half_width(text))
    if text.isascii() and "\\" not in text:
        return view
    return view.replacing(
        (match.start(), match.end(), _unescape(match[0]))
        for at in range(0, len(text), _STRIDE)
        for match in _ESCAPE.finditer(view.text, _skip_invisible(view.text, at), at + _STRIDE + 8)
        if match.start() < at + _STRIDE
    )


def _skip_invisible(text: str, at: int) -> int:
    """Skip the part of a run of invisible characters that the previous stride consumed."""
    run = _INVISIBLE_RUN.match(text, at - 1, at + 8) if at else None
    return run.end() if run else at
