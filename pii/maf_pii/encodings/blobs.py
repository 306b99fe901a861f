"""Long blocks of base64, in which the rules would be slow and could match only by chance."""

import re
import string
from collections.abc import Iterator

from maf_pii.encodings.windows import find_words

MIN_LENGTH = 256
# The rules still see both ends, so a key that is known by its prefix or its label is found whole.
_HEAD, _TAIL = 128, 16

# API keys, which may be listed one on each line, are shorter or have hyphens or underscores.
_LINE = r"[A-Za-z0-9+/]{60,}+"
_FIRST_LINE = re.compile(rf"(?<![A-Za-z0-9+/]){_LINE}")
_MORE_LINES = re.compile(rf"(?:(?:\r?\n[ \t]*+|(?:\\r)?\\n){_LINE}(?![_@-]))*+")
_CAPITALS, _SMALL_LETTERS = string.ascii_uppercase.encode(), string.ascii_lowercase.encode()


def _share(data: bytes, symbols: bytes) -> float:
    return 1 - len(data.translate(None, symbols)) / len(data)


def interiors(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each block, less its ends. A path or a list has few capitals, or all."""
    end = 0
    for first in find_words(_FIRST_LINE, text):
        if first.start() >= end and (more := _MORE_LINES.match(text, first.end())):
            start, end = first.start(), more.end()
            data = text[start:end].encode()
            is_mixed = _share(data, _CAPITALS) > 0.25 and _share(data, _SMALL_LETTERS) > 0.02
            if len(data) >= MIN_LENGTH and is_mixed:
                yield start + _HEAD, end - _TAIL
