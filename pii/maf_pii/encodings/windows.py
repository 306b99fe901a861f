"""Searches a long text one window at a time, because `re` holds the GIL while it searches."""

import re
from collections.abc import Iterator

_WINDOW = 1 << 16
_BETWEEN_WORDS = re.compile(r'[\s"]|\Z')


def find_words(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of a pattern that matches neither white space nor a double quote."""
    start = 0
    while start < len(text):
        edge = _BETWEEN_WORDS.search(text, start + _WINDOW)
        end = edge.end() if edge else len(text)
        yield from pattern.finditer(text, start, end)
        start = end
