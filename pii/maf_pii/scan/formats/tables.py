"""Tables in text: CSV, tab-separated and Markdown. A column's heading is its field's name.

Argument lists, imports, logs and prose have commas too, so a table needs evidence: a line of
headings, then a row that fits it, and nothing that marks either line as code.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from maf_pii.encodings.escaping import Escaping
from maf_pii.normalization import View
from maf_pii.rules import hints
from maf_pii.rules.cues import cue
from maf_pii.scan.formats.pieces import Block, Field, Piece, named_by, trimmed
from maf_pii.scan.headings import HEADING, MAX_COLUMNS, POSITIVE_HINTS
from maf_pii.scan.path_nodes import PathNode

_DELIMITERS = "\t|,;"
_LINE = re.compile(r"[^\r\n]++")
_BREAK = re.compile(r"(?:\r*+\n|\r)(?P<blank>(?:[ \t]*+[\r\n])++)?")
_CELLS = {
    delimiter: re.compile(
        rf' *+"((?:[^"]++|"")*+)" *+(?![^{delimiter}\r\n])|((?:\\\||[^{delimiter}\r\n])*+)'
    )
    for delimiter in _DELIMITERS
}
_RULE = re.compile(r"[ \t|+:=]*+-[ \t|+:=-]*+(?![^\r\n])")
_OPEN_LIST = re.compile(r"(?:[(\[{\\]|[^,\s],)[ \t]*+(?:\r\n|[\r\n])\Z")
_STATEMENT = re.compile(r"(?i)(?:select|import|from|export|use|var|let|const|global|return) ")
_DATA = re.compile(r'[0-9@"]|\w \w|[^\x00-\x7f]')
_DIGITS = re.compile(r"[0-9](?:[^0-9]?[0-9]){3}")
_DIGIT_OR_QUOTE = re.compile(r'[0-9"]')
_DOUBLED_QUOTE = re.compile('""')
_MAX_HEADER_LENGTH = MAX_COLUMNS * hints.MAX_KEY_LENGTH
_SAMPLE = 20

_QUOTED = Escaping(
    lambda text: View(text).replacing((*m.span(), '"') for m in _DOUBLED_QUOTE.finditer(text)),
    lambda new, written: new.replace('"', '""'),
)


class _Cell(NamedTuple):
    start: int
    end: int
    is_quoted: bool


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[_Cell]


class _Header(NamedTuple):
    delimiter: str
    headings: list[str]
    columns: list[PathNode]


def _row(text: str, start: int, delimiter: str) -> _Row:
    cells = []
    end = start
    while cell := _CELLS[delimiter].match(text, end):
        form = cell.lastindex or 0
        cells.append(_Cell(*trimmed(text, *cell.span(form)), form == 1))
        end = cell.end()
        if not text.startswith(delimiter, end):
            break
        end += 1
    return _Row(start, end, cells)


def _next_row(text: str, end: int, delimiter: str) -> tuple[_Row, bool] | None:
    """Return the row after this offset, and whether a blank line comes before it."""
    while (line_break := _BREAK.match(text, end)) and line_break.end() < len(text):
        if not (rule := _RULE.match(text, line_break.end())):
            return _row(text, line_break.end(), delimiter), bool(line_break["blank"])
        end = rule.end()
    return None


def _is_sensitive(column: PathNode) -> bool:
    return bool(column.label) or column.hint in POSITIVE_HINTS


def _columns(headings: list[str], node: PathNode, field: Field) -> list[PathNode]:
    record = dict.fromkeys(headings, "")
    columns = [field(node.repeated(), heading) for heading in headings]
    return [c.in_record(record) if c.ambiguous and c.hint != hints.VALUE else c for c in columns]


def _is_drawn(text: str, line: re.Match[str]) -> bool:
    """Return whether a line of bars has a rule under it, or a border on both sides."""
    line_break = _BREAK.match(text, line.end())
    if line_break and not line_break["blank"] and _RULE.match(text, line_break.end()):
        return True
    return line[0].lstrip().startswith("| ") and line[0].rstrip().endswith(" |")


def _are_headings(headings: list[str]) -> bool:
    """An index column has no heading, and some exports end each line with the delimiter."""
    named = headings[not headings[0] :]
    while named and not named[-1]:
        named.pop()
    return len(named) + (not headings[0]) > 1 and all(map(HEADING.fullmatch, named))


def _header(text: str, line: re.Match[str], node: PathNode, field: Field) -> _Header | None:
    written = line[0].lstrip("\ufeff")
    for delimiter in _DELIMITERS if len(written) <= _MAX_HEADER_LENGTH else ():
        if not 0 < written.count(delimiter) < MAX_COLUMNS:
            continue
        headings = [written[start:end] for start, end, _ in _row(written, 0, delimiter).cells]
        is_drawn = delimiter == "|" and _is_drawn(text, line)
        if is_drawn or _are_headings(headings):
            header = _Header(delimiter, headings, _columns(headings, node, field))
            first = _next_row(text, line.end(), delimiter)
            if first and (is_drawn or _has_evidence(text, line, header, first[0])):
                return header
    return None


def _has_evidence(text: str, line: re.Match[str], header: _Header, first: _Row) -> bool:
    delimiter, headings, columns = header
    row = text[first.start : first.end]
    opens_text = line.start() == 0
    is_spaced = delimiter != "\t" and f"{delimiter} " in line[0]
    # The first row may be short or long only where nothing else suggests prose.
    if len(first.cells) != len(columns):
        second = _next_row(text, first.end, delimiter)
        is_confirmed = second is not None and len(second[0].cells) == len(columns)
        if is_spaced or len(first.cells) < 2 or not (opens_text or is_confirmed):
            return False
    if _OPEN_LIST.search(text, max(0, line.start() - 64), line.start()):
        return False
    if row.rstrip().endswith(("{", "(")) or (not headings[0] and not opens_text):
        return False
    is_odd = line[0][0].isspace() or not (headings[0] and headings[-1])
    if is_spaced:
        is_of_keys = len(headings) > 2 and not any(" " in heading for heading in headings)
        return (
            not is_odd
            and not _STATEMENT.match(line[0])
            and all(heading.count(" ") < 2 for heading in headings)
            and sum(map(_is_sensitive, columns)) > (0 if is_of_keys and _DATA.search(row) else 1)
        )
    return not is_odd or _DATA.search(row) is not None


def _rows(text: str, end: int, header: _Header, node: PathNode, field: Field) -> Iterator[_Row]:
    width = len(header.columns)
    is_tight = False
    while following := _next_row(text, end, header.delimiter):
        row, after_blank = following
        if after_blank:
            line = _LINE.match(text, row.start)
            other = line and _header(text, line, node, field)
            if len(row.cells) != width or (other and any(map(_is_sensitive, other.columns))):
                return
        elif is_tight and _is_sentence(text[row.start : row.end], header.delimiter):
            return
        elif len(row.cells) == 1:
            # It may be a short row, or a remark after the table, which must not become a secret.
            first = header.columns[0]
            if not _is_sensitive(first) or first.hint in ("secret", hints.TOKEN, "address"):
                return
            after = _next_row(text, row.end, header.delimiter)
            if after and len(after[0].cells) != width:
                return
        yield row
        end = row.end
        is_tight = text.find(", ", row.start, end) < 0


def _is_sentence(line: str, delimiter: str) -> bool:
    """Return whether a line has a space after each of its commas, and more words than a name."""
    return (
        delimiter == ","
        and 0 < line.count(",") == line.count(", ")
        and line.count(" ") > 2
        and not _DIGIT_OR_QUOTE.search(line)
    )


def _pieces(text: str, row: _Row, header: _Header) -> Iterator[Piece]:
    cells = row.cells
    width = len(header.columns)
    if len(cells) > width and not any(cell.is_quoted for cell in cells[width - 1 :]):
        # The last value holds the delimiter, as an address or a note often does.
        cells = [*cells[: width - 1], _Cell(cells[width - 1].start, cells[-1].end, False)]
    for index, (start, end, is_quoted) in enumerate(cells):
        node = header.columns[min(index, width - 1)]
        if node.hint == hints.VALUE:
            record = {
                heading.lower(): text[cell.start : cell.end]
                for heading, cell in zip(header.headings, cells[:index][:8], strict=False)
            }
            node = named_by(node, record, text[start:end])
        if index and not node.hint and _DIGITS.search(text, start, end):
            # The cell before it may be its label, as in "| Phone | 5550142 |".
            before = text[cells[index - 1].start : cells[index - 1].end]
            node = node.with_hint(cue(before, len(before), hints.NONE))
        yield Piece(start, end, node, _QUOTED if is_quoted else None)


def _single_column(text: str, node: PathNode, field: Field) -> Block | None:
    """Read a text that is a heading and then one value on each line."""
    lines = _LINE.finditer(text)
    first = next(lines, None)
    heading = first[0].strip('\ufeff"') if first else ""
    if not first or heading.count(" ") > 2 or not HEADING.fullmatch(heading):
        return None
    [column] = _columns([heading], node, field)
    if column.hint == hints.NAME:
        column = column.with_hint(hints.SOMEONE)
    sample = [line[0] for line in islice(lines, _SAMPLE)]
    if not (sample and _is_sensitive(column)) or any(line[0].isspace() for line in sample):
        return None
    if not column.label and sum(_fits(line, column.hint) for line in sample) * 2 <= len(sample):
        return None
    rows = list(_column_rows(text, first.end(), labelled=bool(column.label)))
    header = _Header(",", [heading], [column])
    pieces = (piece for row in rows for piece in _pieces(text, row, header))
    return Block(rows[0].start, rows[-1].end, pieces) if rows else None


def _column_rows(text: str, end: int, *, labelled: bool) -> Iterator[_Row]:
    """Yield the rows up to a blank line, unless a label says that the text is a table."""
    while (following := _next_row(text, end, ",")) and (labelled or not following[1]):
        yield following[0]
        end = following[0].end


def _fits(line: str, hint: str) -> bool:
    """Return whether a line looks like a value, and not like prose or a list of words or files."""
    if hint in ("person", hints.NAME_OF_SOMEONE, hints.SOMEONE):
        return not line.islower() and line.count(" ") < 5 and not line.endswith(":")
    if hint in ("secret", hints.TOKEN) and (" " in line or re.fullmatch(r".*\.[a-z]{1,4}", line)):
        return False
    return any(character.isdigit() or character in "!@#$%^&" for character in line[:256])


def blocks(text: str, node: PathNode, field: Field) -> Iterator[Block]:
    """Yield each row of each table. The header is left to be scanned as text."""
    if column := _single_column(text, node, field):
        yield column
        return
    position = 0
    while line := _LINE.search(text, position):
        position = line.end()
        if header := _header(text, line, node, field):
            for row in _rows(text, position, header, node, field):
                yield Block(row.start, row.end, _pieces(text, row, header))
                position = row.end
