"""Finds the masks in a JSON value, in every encoding that a scan reads."""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from maf_pii.encodings import base64_text, decoded_texts
from maf_pii.masks import MASK

_MAX_PATH = 200
_SHORTEST_IN_BASE64 = base64_text.MIN_LENGTH - 2
_MASK_OR_ESCAPE = re.compile(r"[<*%&=\\]")
# `MASK` leaves out the partial masks that no rule could take for a value.
_ANY_MASK = re.compile(rf"{MASK.pattern}|\*{{8}}|\w\*{{3}}")


def strings_in(value: Any) -> Iterator[tuple[str, str]]:
    """Yield each key and string, after its path. A long path is cut short."""
    waiting = [("", value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, list):
            waiting += zip(repeat(f"{path}[]"[:_MAX_PATH]), reversed(value))
        elif isinstance(value, dict):
            for key, member in reversed(value.items()):
                yield path, key
                waiting.append(((f"{path}.{key}" if path else key)[:_MAX_PATH], member))


def masks_in(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each placeholder, redaction and partial mask."""
    for path, string in strings_in(value):
        is_long = len(string) >= _SHORTEST_IN_BASE64
        if not (_MASK_OR_ESCAPE.search(string) or (is_long and base64_text.may_hold_run(string))):
            continue
        for text in decoded_texts(string):
            if "<" in text or "***" in text:
                yield from ((path, mask[0]) for mask in _ANY_MASK.finditer(text))
