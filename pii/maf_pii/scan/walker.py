"""How the parts of a text are handed back to the walk, once they are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from maf_pii.encodings.base64_text import Decoded
from maf_pii.encodings.layers import MAX_DEPTH
from maf_pii.findings import Hit, ScanError
from maf_pii.scan.edits import Edit, Encoded, Leaf
from maf_pii.scan.formats.pieces import Piece
from maf_pii.scan.path_nodes import PathNode
from maf_pii.scan.regions import Region


class Walker(Protocol):
    depth: int
    """How many encodings lie around the text that is being scanned."""
    kept_parameters: frozenset[str]

    def looks_for(self, kind: str) -> bool: ...

    def value(self, value: Any, node: PathNode) -> Edit | None: ...

    def string(self, text: str, node: PathNode) -> Leaf | None: ...

    def field(self, parent: PathNode, name: str) -> PathNode: ...

    def hits(self, text: str, node: PathNode) -> list[Hit]:
        """Search the text as it is written."""

    def parts(self, text: str, hits: list[Hit], node: PathNode) -> Leaf | None:
        """Record the hits as findings, and return their edit."""


@contextmanager
def deeper(walk: Walker) -> Iterator[None]:
    if walk.depth >= MAX_DEPTH:
        raise ScanError(f"a text has more than {MAX_DEPTH} layers of encoding")
    walk.depth += 1
    yield
    walk.depth -= 1


def scan_piece(walk: Walker, text: str, piece: Piece) -> Region | None:
    start, end, node, escaping = piece
    written = text[start:end]
    if not written:
        return None
    view = escaping.decode(written) if escaping else None
    if view and view.text != written:
        with deeper(walk):
            edit = walk.string(view.text, node)
    else:
        edit = walk.string(written, node)
    return Region(start, end, edit, view, escaping.encode if escaping else None) if edit else None


def scan_base64(walk: Walker, decoded: Decoded, node: PathNode) -> Leaf | None:
    with deeper(walk):
        edit = walk.string(decoded.text, node)
    return Encoded(decoded, edit) if edit else None
