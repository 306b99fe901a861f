"""Recognises a table's headings, each of which is the name of a field."""

from collections.abc import Sequence

from maf_pii.lazy_regex import lazy
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS

# Hints that can add a finding. A heading is only a guess, so it never rules one out.
POSITIVE_HINTS = WHOLE_FIELD_HINTS | frozenset(CUES)

MAX_COLUMNS = 256
# A few words, a year or "#". Brackets come in pairs, as they do not in a call's arguments.
_WORD = r"(?:[\w./#$%&'?*+@:-]++|\([^()]{0,24}+\)|\[[^\[\]]{0,24}+\])++(?<!:)"
HEADING = lazy(rf"(?=[^\W\d]|[#@%]){_WORD}(?: {_WORD}){{0,7}}|(?:19|20)[0-9]{{2}}|")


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
        for cell in row[:MAX_COLUMNS]
        if isinstance(cell, str) and len(cell) <= hints.MAX_KEY_LENGTH and HEADING.fullmatch(cell)
    ]
    if len(headings) < max(2, len(row)):
        return []
    row_hints = [hint if hint in POSITIVE_HINTS else hints.NONE for hint in column_hints(headings)]
    return row_hints if any(row_hints) else []
