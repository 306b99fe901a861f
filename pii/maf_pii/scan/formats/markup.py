"""The tokens that XML and HTML share.

The standard library's parsers do not say where an attribute's value lies, which masking needs.
Nothing here expands an entity or fetches anything.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from maf_pii.masks import PLACEHOLDER
from maf_pii.scan.formats.pieces import Block, Field, Piece
from maf_pii.scan.path_nodes import PathNode

OPENS_MARKUP = re.compile(r"[\ufeff\s]{0,4096}+<(?:[?!]|[^\W\d])")

_NAME = r"""[^\s"'<>/=]++"""
_ATTRIBUTE = re.compile(rf"""\s++({_NAME})(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'<>]++)))?""")
_ATTRIBUTES = rf"""(?:\s++{_NAME}(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?)*+"""
# A token that is not closed matches as far as it goes, so that no text is searched twice.
TOKEN = re.compile(
    r"(?s)<!--(?P<comment>.*?)(?:-->|\Z)"
    r"|<!\[CDATA\[(?P<cdata>.*?)(?:\]\]>|\Z)"
    r"|<\?(?P<instruction>.*?)(?:\?>|\Z)"
    r"|<!(?P<declaration>[^\[>]*+(?:\[.*?(?:\]\s*+(?=>)|\Z))?)>?"
    rf"|(?!{PLACEHOLDER.pattern})<(?P<slash>/?)(?P<name>[^\W\d][\w:.-]*+)"
    rf"(?P<attributes>{_ATTRIBUTES})\s*+(?P<close>/?>)?"
)
_DECLARED = re.compile(r"<(?:\?xml\s|!(?i:doctype html))")
_PLAIN_NAME = re.compile(r"(?:\w+:)?(\w[\w.-]*)")


class Attribute(NamedTuple):
    name: str
    start: int
    end: int
    is_quoted: bool


def attributes(tag: re.Match[str]) -> Iterator[Attribute]:
    """Yield each attribute of a tag. One that has no value has an empty range."""
    for attribute in _ATTRIBUTE.finditer(tag.string, *tag.span("attributes")):
        form = attribute.lastindex or 1
        start, end = attribute.span(form)
        yield Attribute(attribute[1], start if form > 1 else end, end, form in (2, 3))


def local_name(name: str) -> str:
    """Return a name without its namespace, or nothing if it says nothing about the value.

    A template's `:password` holds an expression, and HTML's `accesskey` a keyboard shortcut.
    """
    plain = _PLAIN_NAME.fullmatch(name)
    return plain[1] if plain and name != "accesskey" else ""


def blocks(text: str, node: PathNode, field: Field) -> Iterator[Block]:
    """Yield each document that declares itself at the start of a line, inside a longer text."""
    done = 0
    while declared := _DECLARED.search(text, done):
        start, done = declared.span()
        if start and text[start - 1] != "\n":
            continue
        root = next((token for token in TOKEN.finditer(text, start) if token["name"]), None)
        closing = text.find(f"</{root['name']}>", root.end()) if root else -1
        done = text.index(">", closing) + 1 if closing >= 0 else len(text)
        # A document that is the whole text has already failed to parse.
        if done - start < len(text):
            yield Block(start, done, [Piece(start, done, node)])
