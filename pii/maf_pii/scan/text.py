"""Scans a string that needs more than the fast path: it recognises its format and decodes it."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence

from maf_pii.encodings import base64_text, entities, quoted_printable
from maf_pii.rules import hints
from maf_pii.scan import embedded_json
from maf_pii.scan.edits import Embedded, Leaf
from maf_pii.scan.formats import html, json_lines, kubernetes, markup, tables, xml
from maf_pii.scan.formats.pieces import Block, Field, Piece
from maf_pii.scan.path_nodes import ENCODED_SECRET, PLAIN_SECRET, PathNode
from maf_pii.scan.plain_text import scan_plain_text
from maf_pii.scan.regions import Region, Regions, joined
from maf_pii.scan.walker import Walker, deeper, scan_base64, scan_piece

_Reader = Callable[[str, PathNode, Field], Iterable[Block]]


def _quoted_printable(text: str, node: PathNode, field: Field) -> Iterator[Block]:
    for start, end in quoted_printable.blocks(text):
        yield Block(start, end, [Piece(start, end, node, quoted_printable.ESCAPING)])


# Each reads what those before it leave.
_READERS: Sequence[_Reader] = (
    json_lines.blocks,
    kubernetes.blocks,
    _quoted_printable,
    markup.blocks,
    tables.blocks,
)


def scan_text(walk: Walker, text: str, node: PathNode) -> Leaf | None:
    if node.hint in (ENCODED_SECRET, PLAIN_SECRET):
        return _value_of_a_secret(walk, text, node)
    if node.label:
        return walk.parts(text, walk.hits(text, node), node)
    if node.hint == "secret" and walk.looks_for("secret"):
        return scan_plain_text(walk, text, node)
    if embedded_json.OPENS_JSON.match(text) and (inner := embedded_json.decode(text)) is not None:
        edit = walk.value(inner, node)
        if not edit:
            return None
        return Embedded(text, inner, edit, embedded_json.locate(text, inner, edit))
    is_quoted_printable = next(quoted_printable.blocks(text), None) == (0, len(text))
    if is_quoted_printable:
        return _in_blocks(walk, text, node, [_quoted_printable])
    if markup.OPENS_MARKUP.match(text):
        with deeper(walk):
            if (regions := _in_markup(walk, text, node)) is not None:
                return joined(text, regions)
    return _in_blocks(walk, text, node, _READERS if "\n" in text or "\r" in text else ())


def _in_blocks(walk: Walker, text: str, node: PathNode, readers: Sequence[_Reader]) -> Leaf | None:
    if not readers:
        if any(entities.references(text, 0, len(text))):
            return joined(
                text, [scan_piece(walk, text, Piece(0, len(text), node, entities.IN_TEXT))]
            )
        return scan_plain_text(walk, text, node)

    def between(start: int, end: int) -> Iterator[Region]:
        rest = text[start:end]
        if rest.strip() and (edit := _in_blocks(walk, rest, node, readers[1:])):
            yield Region(start, end, edit)

    regions: list[Region] = []
    done = 0
    for block in readers[0](text, node, walk.field):
        regions += between(done, block.start)
        regions += _scan_pieces(walk, text, block.pieces)
        done = block.end
    regions += between(done, len(text))
    return joined(text, regions)


def _scan_pieces(walk: Walker, text: str, pieces: Iterable[Piece]) -> list[Region]:
    return [region for piece in pieces if (region := scan_piece(walk, text, piece))]


def _in_markup(walk: Walker, text: str, node: PathNode) -> list[Region] | None:
    """Return None for what is neither XML nor HTML, or has a finding in a tag's own names."""

    def are_clean(names: set[str]) -> bool:
        return not any(walk.field(node, name).is_sensitive for name in names)

    is_html = html.is_page(text)
    document = None if is_html else xml.parse(text)
    if document and (node.has_paths or not html.has_only_elements_of_html(text)):
        if not are_clean(document.names):
            return None
        return _scan_pieces(walk, text, xml.pieces(text, document, node, walk.field))
    if not (is_html or document or html.is_fragment(text)):
        return None
    page = html.parse(text, node, walk.field)
    if not (page.tags and are_clean(page.names)):
        return None
    shown = walk.string(page.shown.text, node)
    regions = _scan_pieces(walk, text, page.pieces)
    if shown:
        encode = entities.IN_MARKUP.encode
        regions.append(Region(0, len(text), shown, page.shown, encode, page.tags))
    return regions


def _value_of_a_secret(walk: Walker, text: str, node: PathNode) -> Leaf | None:
    if not walk.looks_for("secret"):
        return walk.string(text, node.with_hint(hints.NONE))
    secret = node.as_secret()
    if node.hint == ENCODED_SECRET and (decoded := base64_text.decode(text)):
        return scan_base64(walk, decoded, secret)
    edit = walk.string(text, secret)
    if edit and node.hint == ENCODED_SECRET and base64_text.is_base64(text):
        # The value is binary, such as a key store. Its placeholder must be base64 all the same.
        return Regions(text, [Region(0, len(text), edit, encode=_as_base64)])
    return edit


def _as_base64(new: str, written: str) -> str:
    return base64.b64encode(new.encode("utf-8", "replace")).decode()
