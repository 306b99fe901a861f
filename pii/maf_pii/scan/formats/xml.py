"""XML. An element's or an attribute's name is its field's name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from maf_pii.encodings import entities
from maf_pii.encodings.escaping import Escaping
from maf_pii.rules import hints
from maf_pii.scan.formats import markup
from maf_pii.scan.formats.pieces import Field, Piece, named_by, trimmed
from maf_pii.scan.path_nodes import PathNode

_DECLARATION = re.compile(r"[\ufeff\s]*+<\?xml\s")
_UNNAMED = (hints.NONE, hints.THING, hints.VALUE)


@dataclass(slots=True)
class _Text:
    start: int
    end: int
    escaping: Escaping | None
    is_value: bool = True


@dataclass(slots=True)
class Element:
    name: str
    attributes: list[markup.Attribute]
    content: "list[Element | _Text]"


@dataclass(slots=True)
class Document:
    top: Element
    """Holds the root element, and the comments and declarations around it."""
    names: set[str]


def _other_text(token: re.Match[str]) -> _Text:
    form = token.lastgroup or ""
    escaping = entities.IN_MARKUP if form == "declaration" else None
    return _Text(*trimmed(token.string, *token.span(form)), escaping, is_value=form == "cdata")


def parse(text: str) -> Document | None:
    """Return the elements if they nest properly. A declared document may be cut short."""
    is_declared = _DECLARATION.match(text) is not None
    stack = [Element("", [], [])]
    names = set()
    done = 1 if text.startswith("\ufeff") else 0
    for token in markup.TOKEN.finditer(text):
        name = token["name"]
        if name and not token["close"]:
            continue
        start, end = trimmed(text, done, token.start())
        done = token.end()
        if start < end:
            # A prompt puts tags on the lines around a text, which it does not escape.
            is_wrapped = len(stack) == 2 and not stack[1].content and text[start - 1] == "\n"
            if len(stack) == 1 or (is_wrapped and not is_declared):
                return None
            stack[-1].content.append(_Text(start, end, entities.IN_MARKUP))
        if not name:
            stack[-1].content.append(_other_text(token))
        elif token["slash"]:
            if token["attributes"] or stack.pop().name != name:
                return None
        else:
            element = Element(name, list(markup.attributes(token)), [])
            if not all(attribute.is_quoted for attribute in element.attributes):
                return None
            names.update([name, *(attribute.name for attribute in element.attributes)])
            stack[-1].content.append(element)
            if token["close"] == ">":
                stack.append(element)
    start, end = trimmed(text, done, len(text))
    if not names or (not is_declared if len(stack) > 1 else start < end):
        return None
    stack[-1].content.append(_Text(start, end, entities.IN_MARKUP))
    return Document(stack[0], names)


def pieces(text: str, document: Document, node: PathNode, field: Field) -> Iterator[Piece]:
    """Yield each text and each attribute's value, in order."""
    for part in document.top.content:
        if isinstance(part, Element):
            root = field(node, markup.local_name(part.name)).as_root(node)
            yield from _element(text, part, root, field)
        else:
            yield Piece(part.start, part.end, node.with_hint(hints.NONE), part.escaping)


def _first_text(text: str, element: Element) -> str:
    first = element.content[0] if element.content else None
    return text[first.start : first.end] if isinstance(first, _Text) else ""


def _element(text: str, element: Element, node: PathNode, field: Field) -> Iterator[Piece]:
    values = {
        markup.local_name(name): text[start:end] for name, start, end, _ in element.attributes
    }
    record = values | {
        markup.local_name(child.name): _first_text(text, child)
        for child in element.content
        if isinstance(child, Element)
    }

    def member(name: str) -> PathNode:
        key = markup.local_name(name)
        child = field(node, key).repeated()
        if child.hint == hints.VALUE:
            return named_by(child, record, record[key])
        return child.in_record(record) if child.ambiguous else child

    for name, start, end, _ in element.attributes:
        child = node.for_keys() if name.startswith("xmlns") else member(name)
        yield Piece(start, end, child, entities.IN_MARKUP)
    for part in element.content:
        if isinstance(part, Element):
            yield from _element(text, part, member(part.name), field)
        elif not part.is_value:
            yield Piece(part.start, part.end, node.with_hint(hints.NONE), part.escaping)
        elif values and node.hint in _UNNAMED:
            named = named_by(node, values, text[part.start : part.end])
            yield Piece(part.start, part.end, named, part.escaping)
        else:
            yield Piece(part.start, part.end, node, part.escaping)
