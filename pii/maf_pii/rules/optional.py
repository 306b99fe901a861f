"""Dates of birth and bank account numbers.

Other dates and numbers have the same forms, so each needs its field's name or a label.
"""

from maf_pii.canonical_forms import compact
from maf_pii.rules.cues import follows_label
from maf_pii.rules.rule import Match, Rule

_YEAR = r"(?:1[89]|20)[0-9]{2}"
_MONTH = r"(?:1[0-2]|0?[1-9])"
_DAY = r"(?:[12][0-9]|3[01]|0?[1-9])"
_ORDINAL = rf"{_DAY}(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_DATE = (
    rf"{_YEAR}(?:[-/.]{_MONTH}[-/.]{_DAY}|[01][0-9][0-3][0-9]"
    rf"| ?年 ?{_MONTH} ?月(?: ?{_DAY} ?[日号]?)?)"
    rf"|{_DAY}[-/. ]{_DAY}[-/. ](?:{_YEAR}|[0-9]{{2}})|[0-3][0-9][0-3][0-9]{_YEAR}"
    rf"|{_ORDINAL}(?: of)?[ /-]?{_MONTH_NAME},?[ /-]?(?:{_YEAR}|[0-9]{{2}})"
    rf"|{_MONTH_NAME} {_ORDINAL},? {_YEAR}"
)


def _is_named(match: Match, hint: str, kind: str) -> bool:
    return hint == kind or follows_label(kind, match.string, match.start())


def _is_account(match: Match, hint: str) -> bool:
    return 6 <= len(compact(match[0])) <= 34 and _is_named(match, hint, "bank_account")


RULES = (
    Rule(
        "date_of_birth",
        prefilter="00",
        regex=rf"(?<![0-9A-Za-z])(?:{_DATE})(?![0-9])",
        check=lambda match, hint: _is_named(match, hint, "date_of_birth"),
        needs_cue=True,
    ),
    Rule(
        "bank_account",
        prefilter=r"0(?:[ ./-]?0){4}",
        regex=r"(?<![0-9A-Za-z_*])[A-Z]{0,4}[0-9]{1,24}+(?:[ ./-][0-9]{1,20}+){0,7}[A-Z]?"
        r"(?![0-9A-Za-z_])",
        check=_is_account,
        needs_cue=True,
    ),
)
