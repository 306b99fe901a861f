"""Takes the encodings off a text, one layer at a time."""

import heapq
import json
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter

from maf_pii.encodings import base64_text, entities, percent, quoted_printable
from maf_pii.encodings.escaping import Component, Escaping

# How many encodings may lie inside one another.
MAX_DEPTH = 8

_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')


def may_be_encoded(text: str) -> bool:
    """A quick check. If it returns False, nothing in the text would be decoded."""
    return bool(
        percent.ESCAPE.search(text)
        or entities.REFERENCE.search(text)
        or quoted_printable.ANY_ESCAPE.search(text)
        or "=?" in text
        or next(base64_text.runs(text), None)
    )


def components(text: str) -> list[Component]:
    """Return the stretches of a text that are each escaped by themselves, in order."""
    found: list[Component] = []
    words = quoted_printable.words(text)
    for part in heapq.merge(words, percent.components(text), key=attrgetter("start")):
        if not found or found[-1].end <= part.start:
            found.append(part)
    return found


def _decoded_in_place(text: str, ranges: Iterable[tuple[int, int, Escaping]]) -> str:
    pieces = []
    done = 0
    for start, end, escaping in ranges:
        pieces += [text[done:start], escaping.decode(text[start:end]).text]
        done = end
    return "".join([*pieces, text[done:]])


def _unescaped(text: str) -> Iterator[str]:
    yield _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    blocks = quoted_printable.blocks(text)
    yield _decoded_in_place(text, ((*block, quoted_printable.ESCAPING) for block in blocks))
    yield entities.decode(text).text
    parts = components(text)
    yield _decoded_in_place(text, ((part.start, part.end, part.escaping) for part in parts))


def _layers(text: str, steps: int) -> Iterator[str]:
    yield text
    if not steps:
        return
    # What is unescaped still holds the other encodings, so each step has one successor.
    if (unescaped := next((new for new in _unescaped(text) if new != text), None)) is not None:
        yield from _layers(unescaped, steps - 1)
    elif whole := base64_text.decode(text):
        yield from _layers(whole.text, steps - 1)
    else:
        for _, _, run in base64_text.runs(text):
            yield from _layers(run.text, steps - 1)


def decoded_texts(text: str) -> Iterator[str]:
    """Yield the text, and each decoded form of it or its parts, at least as deep as a scan."""
    # Encodings that lie side by side take a step each.
    return _layers(text, 4 * MAX_DEPTH)
