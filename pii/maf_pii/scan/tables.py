"""Tables in text: CSV, tab-separated and Markdown. A column's heading is its field's name."""

import re
from collections.abc import Iterator, Sequence

from maf_pii.lazy_regex import lazy
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.whole_field import TELLING

# Hints that can add a finding. A heading is only a guess, so it never clears one.
ADDING = TELLING | frozenset(CUES)

_MOST_COLUMNS = 256
# A quoted cell may hold line breaks, as an address often does.
_LINE = re.compile(r'(?:[^\r\n"]++|(?<![^,;\t\r\n])"(?:[^"]|""){0,512}+"(?![^,;\t\r\n])|")++')
_HEADING = lazy(r"(?:[^\W\d][\w./()#-]*+(?: [\w./()#-]++){0,3})?|#")
_CELLS = {
    mark: re.compile(rf'(?:^|(?<=[{mark}])) *+(?:"((?:[^"]|"")*+)" *+(?![^{mark}])|([^{mark}]*+))')
    for mark in "\t|,;"
}


def column_hints(headings: Sequence[str]) -> list[str]:
    """Return each column's hint, as if the headings were the keys of one record."""
    record = dict.fromkeys(heading for heading in headings if len(heading) <= hints.LONGEST_KEY)
    said = [hints.key_hint(heading) if heading in record else hints.NONE for heading in headings]
    settled = {hint: hints.settle(hint, record) for hint in hints.UNSETTLED.intersection(said)}
    return [settled.get(hint, hint) for hint in said]


def guessed_hints(row: Sequence[object]) -> list[str]:
    """Return the hints of a row that reads as headings and names something sensitive, or none."""
    headings = [
        cell
        for cell in row[:_MOST_COLUMNS]
        if isinstance(cell, str) and len(cell) <= hints.LONGEST_KEY and _HEADING.fullmatch(cell)
    ]
    if len(headings) < max(2, len(row)):
        return []
    said = [hint if hint in ADDING else hints.NONE for hint in column_hints(headings)]
    return said if any(said) else []


def _split(line: str, mark: str) -> list[tuple[int, str]]:
    return [
        (cell.start(cell.lastindex or 0), cell[cell.lastindex or 0].rstrip())
        for cell in _CELLS[mark].finditer(line)
    ]


def _header(line: str) -> tuple[str, list[str]]:
    for mark in _CELLS:
        if 0 < line.count(mark) < _MOST_COLUMNS:
            said = guessed_hints([cell for _, cell in _split(line, mark)])
            # Prose puts a space after its commas too, so one telling word is not enough.
            spaced = mark in ",;" and f"{mark} " in line
            if not spaced or sum(map(bool, said)) > 1:
                return mark, said
    return "", []


def cells(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the offset, text and hint of each cell under a heading that says something."""
    mark = ""
    columns: list[str] = []
    for line in _LINE.finditer(text):
        if line[0].isspace():
            continue
        if not columns or mark not in line[0]:
            mark, columns = _header(line[0])
        elif len(row := _split(line[0], mark)) == len(columns):
            for (start, cell), hint in zip(row, columns, strict=True):
                if hint and cell:
                    yield line.start() + start, cell, hint
