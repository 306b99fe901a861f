"""What a format's reader takes and returns."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from maf_pii.encodings.escaping import Escaping
from maf_pii.rules import hints
from maf_pii.scan.path_nodes import PathNode

# Returns the node of a named field, given its parent's.
Field = Callable[[PathNode, str], PathNode]


class Piece(NamedTuple):
    """A range of a text that is scanned by itself."""

    start: int
    end: int
    node: PathNode
    escaping: Escaping | None = None


class Block(NamedTuple):
    """A range of a text that a reader has recognised. What lies between its pieces is syntax."""

    start: int
    end: int
    pieces: Iterable[Piece]


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Return a range without the white space at its ends."""
    rest = text[start:end].lstrip()
    return end - len(rest), end - len(rest) + len(rest.rstrip())


def named_by(node: PathNode, record: Mapping[str, str], value: str) -> PathNode:
    """Return the node for a value that its record names, as in `<entry key="phone">`."""
    hint = hints.disambiguate(hints.VALUE, record)
    # Translations and manuals put a caption or a description under the name "password".
    is_word = (
        value.isalpha()
        and not value.islower()
        and value[1:] in (value[1:].lower(), value[1:].upper())
    )
    if hint == "secret" and (" " in value or is_word):
        hint = hints.NONE
    return node.with_hint(hint or (hints.NONE if node.hint == hints.VALUE else node.hint))
