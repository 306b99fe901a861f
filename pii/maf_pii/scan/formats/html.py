"""HTML. Its text is read as a browser shows it, so that a tag neither hides nor splits a value."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from maf_pii.encodings import entities
from maf_pii.normalization import View
from maf_pii.rules import hints
from maf_pii.rules.rule import word_set
from maf_pii.scan.formats import markup
from maf_pii.scan.formats.pieces import Field, Piece, named_by
from maf_pii.scan.path_nodes import PathNode

_INLINE = word_set(
    """a abbr b bdi bdo big cite code del dfn em font i ins kbd mark q s samp small span strike
    strong sub sup time tt u var wbr"""
)
_SIDE_BY_SIDE = word_set("td th dd label img input button")
_BLOCKS = word_set(
    """address area article aside audio base blockquote body br canvas caption center col colgroup
    details dialog div dl dt embed fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head
    header hr html iframe legend li link main meta nav noscript ol optgroup option p picture pre
    script section select source style summary table tbody template textarea tfoot thead title tr
    ul video"""
)
# What each element's tags leave in the text.
_SHOWN = (
    dict.fromkeys(_INLINE, "") | dict.fromkeys(_SIDE_BY_SIDE, " ") | dict.fromkeys(_BLOCKS, "\n")
)
_RAW_TEXT_END = {name: re.compile(rf"(?i)</{name}\b|\Z") for name in ("script", "style")}
_PAGE = re.compile(r"(?i)<(?:!doctype\s+html|html[\s>])")
_HEAD_LENGTH = 1024


class Page(NamedTuple):
    shown: View
    tags: list[tuple[int, int]]
    """The ranges that are not part of the text that is shown."""
    pieces: list[Piece]
    """Attributes' values, scripts and comments."""
    names: set[str]


def is_page(text: str) -> bool:
    first = next((t for t in markup.TOKEN.finditer(text, 0, _HEAD_LENGTH) if t["name"]), None)
    return _PAGE.search(text, 0, first.end() + 1 if first else _HEAD_LENGTH) is not None


def is_fragment(text: str) -> bool:
    """Return whether the text begins with one of HTML's elements, and ends with a tag."""
    first = markup.TOKEN.search(text)
    name = (first and first["name"]) or ""
    return name.lower() in _SHOWN and text.rstrip().endswith(">")


def has_only_elements_of_html(text: str) -> bool:
    """`<address>` is as likely to be a record."""
    names = (token["name"] for token in markup.TOKEN.finditer(text) if token["name"])
    return all(name in _SHOWN and name != "address" for name in names)


def _attributes(tag: re.Match[str], node: PathNode, field: Field) -> Iterator[Piece]:
    attributes = list(markup.attributes(tag))
    record = {name.lower(): tag.string[start:end] for name, start, end, _ in attributes}
    for name, start, end, _ in attributes:
        child = field(node, markup.local_name(name))
        if child.hint == hints.VALUE:
            child = named_by(child, record, tag.string[start:end])
        elif child.ambiguous:
            child = child.with_hint(hints.NONE)
        yield Piece(start, end, child, entities.IN_MARKUP)


def parse(text: str, node: PathNode, field: Field) -> Page:
    changes: list[tuple[int, int, str]] = []
    tags = []
    pieces: list[Piece] = []
    names = set()
    unnamed = node.with_hint(hints.NONE)
    done = position = 0
    while token := markup.TOKEN.search(text, position):
        position = token.end()
        name = (token["name"] or "").lower()
        if not name:
            pieces.append(Piece(*token.span(token.lastgroup or 0), unnamed))
        elif token["close"]:
            names.update([token["name"], *(found.name for found in markup.attributes(token))])
            pieces += _attributes(token, unnamed, field)
            raw_text_end = None if token["slash"] else _RAW_TEXT_END.get(name)
            if raw_text_end and (end := raw_text_end.search(text, position)):
                pieces.append(Piece(position, end.start(), unnamed))
                position = end.start()
        else:
            continue
        changes += entities.references(text, done, token.start())
        changes.append((token.start(), position, _SHOWN.get(name, " " if name else "")))
        tags.append((token.start(), position))
        done = position
    changes += entities.references(text, done, len(text))
    return Page(View(text).replacing(changes), tags, pieces, names)
