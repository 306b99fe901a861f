"""Keys and values in text that is not one JSON document: logs, JSON Lines, reprs and XML."""

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP, HAN
from maf_pii.rules.hints import LOCALITY, NAME_OF_SOMEONE, key_hint
from maf_pii.rules.rule import Match, Rule
from maf_pii.rules.whole_field import field_type

_PII_KEY = r"(?i:name|addr|street|city|town|zip|post(?:al)?_?code)|[名人址]"
_STREET_KEY = lazy(r"(?i:street|address_?line|line_?1)[a-z_0-9]{0,12}[\"'=>]")
_RECORD = 160


def _read_pair(match: Match, hint: str) -> Hit | None:
    context = key_hint(match["key"])
    if context == LOCALITY:
        start = max(0, match.start() - _RECORD)
        if not _STREET_KEY.search(match.string, start, match.end() + _RECORD):
            return None
    elif context not in ("address", "person", NAME_OF_SOMEONE):
        return None
    form = match.lastgroup or 0
    kind = field_type(match[form], context)
    return (*match.span(form), kind) if kind else None


def _until(mark: str) -> str:
    return rf"[^\W_][^{mark}\\\n{GAP}]{{0,200}}+"


RULES = (
    Rule(
        "person",
        prefilter=rf"(?:{_PII_KEY})\w*(?:[\"']? ?[:=] ?[\"']|>)",
        regex=rf"(?<![\w/-])(?P<key>[A-Za-z{HAN}][\w-]{{1,39}}+)(?:[\"']? ?[:=] ?"
        rf"""(?:"(?P<double>{_until('"')})"|'(?P<single>{_until("'")})')"""
        rf"|>(?P<element>{_until('<')})</)",
        read=_read_pair,
    ),
)
