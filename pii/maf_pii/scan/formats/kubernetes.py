"""A Kubernetes Secret, each of whose values is a secret whatever its key."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from maf_pii.scan.formats.pieces import Block, Field, Piece, trimmed
from maf_pii.scan.path_nodes import SECRET_DATA, SECRET_STRINGS, PathNode

# The keys that hold a Secret's values, and the hint for each.
SECTIONS = {"data": SECRET_DATA, "stringData": SECRET_STRINGS}

_TYPES = ("Opaque", "kubernetes.io/", "bootstrap.kubernetes.io/", "helm.sh/release")
_KEY_LINE = re.compile(
    r"(?m)^(?:---|(?P<indent> *+(?P<item>(?:- ++)*+))[\"']?(?P<key>[\w./-]++)[\"']?:(?!\S)"
    r"[ \t]*+(?P<rest>[^\r\n]*+))"
)
_SCALAR = re.compile(r"""(?:!!\w++ ++)?(?:"([^"\\]++)"|'([^']++)'|([^\s"'#&*{\[|>]\S*+))""")
_FLOW_ENTRY = re.compile(r"""[{,] *+["']?([\w.-]++)["']?: *+["']?([^\s"',{}]++)""")
_FILLED_LINE = re.compile(r"(?m)^( *+)[^\s#]")


def is_secret(record: Mapping[str, object]) -> bool:
    """The items of a SecretList have a type, but no kind."""
    if "kind" in record:
        return record["kind"] == "Secret"
    kind = record.get("type")
    return "metadata" in record and isinstance(kind, str) and kind.startswith(_TYPES)


@dataclass
class _Mapping:
    column: int
    lines: dict[str, re.Match[str]]


def _mappings(text: str) -> Iterator[dict[str, re.Match[str]]]:
    """Yield the lines of each block mapping in YAML, by their keys."""
    stack: list[_Mapping] = []
    for line in _KEY_LINE.finditer(text):
        column = len(line["indent"]) if line["key"] else -1
        while stack and stack[-1].column >= column + (not line["item"]):
            yield stack.pop().lines
        if line["key"]:
            if not stack or stack[-1].column < column:
                stack.append(_Mapping(column, {}))
            stack[-1].lines[line["key"]] = line
    yield from (mapping.lines for mapping in stack)


def _end_of(text: str, line: re.Match[str]) -> int:
    """Return where the lines that are indented under this one end."""
    column = len(line["indent"])
    following = _FILLED_LINE.finditer(text, line.end())
    return next((other.start() for other in following if len(other[1]) <= column), len(text))


def _values(text: str, section: re.Match[str], end: int) -> Iterator[tuple[str, int, int]]:
    if section["rest"].startswith("{"):
        entries = _FLOW_ENTRY.finditer(text, section.start("rest"), end)
        yield from ((entry[1], *entry.span(2)) for entry in entries)
        return
    done = section.end()
    while (line := _KEY_LINE.search(text, done, end)) and line["key"]:
        done = line.end()
        if line["rest"].startswith(("|", ">")):
            done = _end_of(text, line)
            yield line["key"], *trimmed(text, line.end(), done)
        elif scalar := _SCALAR.match(text, *line.span("rest")):
            start, stop = scalar.span(scalar.lastindex or 0)
            if scalar[3]:
                stop = start + len(text[start:done].partition(" #")[0].rstrip())
            yield line["key"], start, stop


def blocks(text: str, node: PathNode, field: Field) -> Iterator[Block]:
    """Yield the values of each Secret in YAML."""
    if not any(word in text for word in ("Secret", *_TYPES)):
        return
    sections = [
        lines[key]
        for lines in _mappings(text)
        if is_secret(
            {key: line["rest"].partition("#")[0].strip("\"' ") for key, line in lines.items()}
        )
        for key in SECTIONS.keys() & lines
    ]
    done = 0
    for section in sorted(sections, key=re.Match.start):
        if section.start() < done:
            continue
        done = _end_of(text, section)
        parent = field(node, section["key"]).with_hint(SECTIONS[section["key"]])
        for key, start, end in _values(text, section, done):
            if start < end <= done:
                yield Block(start, end, [Piece(start, end, field(parent, key))])
