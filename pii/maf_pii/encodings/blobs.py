"""Long blocks of base64, in which the rules would be slow and could match only by chance."""

import re
import string
from collections.abc import Iterator

MIN_LENGTH = 256
# The rules still see both ends, so a key that is known by its prefix or its label is found whole.
_HEAD, _TAIL = 128, 16

# API keys, which may be listed one on each line, are shorter or have hyphens or underscores.
_LINE = r"[A-Za-z0-9+/]{60,}+"
_BLOCK = re.compile(rf"(?<![A-Za-z0-9+/]){_LINE}(?:(?:\r?\n[ \t]*+|(?:\\r)?\\n){_LINE}(?![_@-]))*+")
_CAPITALS, _SMALL_LETTERS = string.ascii_uppercase.encode(), string.ascii_lowercase.encode()


def _share(data: bytes, symbols: bytes) -> float:
    return 1 - len(data.translate(None, symbols)) / len(data)


def interiors(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each block, less its ends. A path or a list has few capitals, or all."""
    for block in _BLOCK.finditer(text):
        data = block[0].encode()
        is_mixed = _share(data, _CAPITALS) > 0.25 and _share(data, _SMALL_LETTERS) > 0.02
        if len(data) >= MIN_LENGTH and is_mixed:
            yield block.start() + _HEAD, block.end() - _TAIL
