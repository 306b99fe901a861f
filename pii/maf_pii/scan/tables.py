"""Tables in text: CSV, tab-separated and Markdown. A column's heading is its field's name."""

import re
from collections.abc import Iterator, Sequence

from maf_pii.lazy_regex import lazy
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS

# Hints that can add a finding. A heading is only a guess, so it never rules one out.
POSITIVE_HINTS = WHOLE_FIELD_HINTS | frozenset(CUES)

_MAX_COLUMNS = 256
# A quoted cell may hold line breaks, as an address often does.
_LINE = re.compile(r'(?:[^\r\n"]++|(?<![^,;\t\r\n])"(?:[^"]|""){0,512}+"(?![^,;\t\r\n])|")++')
_HEADING = lazy(r"(?:[^\W\d][\w./()#-]*+(?: [\w./()#-]++){0,3})?|#")
_CELLS = {
    delimiter: re.compile(
        rf'(?:^|(?<=[{delimiter}])) *+(?:"((?:[^"]|"")*+)" *+(?![^{delimiter}])|([^{delimiter}]*+))'
    )
    for delimiter in "\t|,;"
}


def column_hints(headings: Sequence[str]) -> list[str]:
    """Return each column's hint, as if the headings were the keys of one record."""
    record = dict.fromkeys(heading for heading in headings if len(heading) <= hints.MAX_KEY_LENGTH)
    row_hints = [
        hints.key_hint(heading) if heading in record else hints.NONE for heading in headings
    ]
    resolved = {
        hint: hints.disambiguate(hint, record)
        for hint in hints.AMBIGUOUS_HINTS.intersection(row_hints)
    }
    return [resolved.get(hint, hint) for hint in row_hints]


def guessed_hints(row: Sequence[object]) -> list[str]:
    """Return a row's hints if it looks like a header with a sensitive column, or else nothing."""
    headings = [
        cell
        for cell in row[:_MAX_COLUMNS]
        if isinstance(cell, str) and len(cell) <= hints.MAX_KEY_LENGTH and _HEADING.fullmatch(cell)
    ]
    if len(headings) < max(2, len(row)):
        return []
    row_hints = [hint if hint in POSITIVE_HINTS else hints.NONE for hint in column_hints(headings)]
    return row_hints if any(row_hints) else []


def _split(line: str, delimiter: str) -> list[tuple[int, str]]:
    return [
        (cell.start(cell.lastindex or 0), cell[cell.lastindex or 0].rstrip())
        for cell in _CELLS[delimiter].finditer(line)
    ]


def _header(line: str) -> tuple[str, list[str]]:
    for delimiter in _CELLS:
        if 0 < line.count(delimiter) < _MAX_COLUMNS:
            row_hints = guessed_hints([cell for _, cell in _split(line, delimiter)])
            # Prose also has commas followed by spaces, so one matching heading is not enough.
            spaced = delimiter in ",;" and f"{delimiter} " in line
            if not spaced or sum(map(bool, row_hints)) > 1:
                return delimiter, row_hints
    return "", []


def cells(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the offset, text and hint of each cell whose column has a hint."""
    delimiter = ""
    columns: list[str] = []
    for line in _LINE.finditer(text):
        if line[0].isspace():
            continue
        if not columns or delimiter not in line[0]:
            delimiter, columns = _header(line[0])
        elif len(row := _split(line[0], delimiter)) == len(columns):
            for (start, cell), hint in zip(row, columns, strict=True):
                if hint and cell:
                    yield line.start() + start, cell, hint
