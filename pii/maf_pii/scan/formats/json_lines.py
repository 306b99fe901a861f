"""JSON documents that follow one another, as in NDJSON, a structured log or the output of jq."""

import re
from collections.abc import Iterator

from maf_pii.scan import embedded_json
from maf_pii.scan.formats.pieces import Block, Field, Piece
from maf_pii.scan.path_nodes import PathNode

# An indented line is more often part of a program, or of a larger document with other paths.
# kubectl, though, indents the copy of an object that it keeps in an annotation.
_DOCUMENT = re.compile(
    r'(?m)^(?:[\ufeff\x1e]|data: ?| ++(?=\{"apiVersion"))?+'
    r'(\{\r?\n(?:[ \t].*+\n)++\}|(?:\{ ?"|\[[\[{"]).*[\]}])[ \t\r]*+$'
)


def blocks(text: str, node: PathNode, field: Field) -> Iterator[Block]:
    for document in _DOCUMENT.finditer(text) if "{" in text or "[" in text else ():
        if embedded_json.decode(document[1]) is not None:
            yield Block(*document.span(1), [Piece(*document.span(1), node.repeated())])
