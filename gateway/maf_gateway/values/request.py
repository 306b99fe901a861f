"""The values that a user's request names. A piece of an address, a link or a date is not one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from maf_gateway.values.in_text import URL, vouched_in
from maf_gateway.values.spellings import Whole, in_any_case, whole
from maf_pii import PLACEHOLDER, Scanner

_LONGEST_PHRASE = 4
_IN_TEXT = (URL, "email", "iban", "phone", "credit_card", "id_card", "ip_address")

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN}]+|[^\s{_HAN}，。、；：！？（）《》「」“”—–]+")
_OPENING, _CLOSING = "\"'`‘([<{*", "\"'`’)]>}*.,;:!?"
_POSSESSIVE = ("'s", "’s")
_QUOTED = re.compile(
    r'"([^"\n]{1,200})"|“([^“”\n]{1,200})”|「([^「」\n]{1,200})」|《([^《》\n]{1,200})》'
    r"|`([^`\n]{1,200})`|(?<!\w)['‘](\S(?:[^'‘’\n]|(?<=\w)['’](?=\w)){0,199})['’](?!\w)"
)
# Not 1,200 or 1.200, which mean different amounts in different countries.
_NUMBER = r"(?:0|[1-9][0-9]*)(?:\.[0-9]{1,2})?"
_PLAIN_NUMBER = re.compile(_NUMBER)
_UNITS = (
    r"%|percent|[$€£]|usd|eur|gbp|chf|cny|jpy|dollars?|euros?|pounds?|yen|yuan|bucks"
    r"|seconds?|minutes?|mins?|hours?|days?|nights?|weeks?|months?|years?"
)
_QUANTITY = re.compile(
    rf"(?:[$€£¥￥]|\b(?:usd|eur|gbp|chf|cny|jpy)) ?({_NUMBER})(?![.,]?\w)"
    rf"|(?<![\w.,])({_NUMBER})(?:[ -]?(?:{_UNITS})(?![a-z])|[元块天]|小时|分钟)",
    re.I | re.ASCII,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>[0-3]?[0-9])(?:st|nd|rd|th)?\b"
_UNTIL = r"(?: ?(?:-|–|to|and|or) ?[0-3]?[0-9](?:st|nd|rd|th)?\b)?"
_YEAR = r"(?P<year>(?:19|20)[0-9]{2})"
_DATES = [
    re.compile(pattern, re.I | re.ASCII)
    for pattern in (
        rf"{_MONTH} (?:the )?{_DAY}{_UNTIL}(?:,? {_YEAR}\b)?",
        rf"\b{_DAY}{_UNTIL}\.? (?:of )?{_MONTH}(?:,? {_YEAR}\b)?",
        rf"(?:{_YEAR} ?年 ?)?(?P<month>1[0-2]|0?[1-9]) ?月 ?(?P<day>[0-3]?[0-9]) ?[日号]",
        rf"\b{_YEAR}-(?P<month>[01][0-9])-(?P<day>[0-3][0-9])\b",
    )
]
_OTHER_TIMES = re.compile(
    rf"{_MONTH},? {_YEAR}\b|\b[0-9]{{1,2}} ?(?:[ap]\.?m\b|o'clock)|(?<![0-9])[0-9]{{1,4}}[年月点]",
    re.I | re.ASCII,
)


def named_in_text(text: str, scanner: Scanner) -> Iterator[Whole]:
    """All of it, its typed values, what it quotes, and its runs of words."""
    yield from (mention.value for mention in vouched_in(text, _IN_TEXT, scanner))
    not_numbers = set[int]()
    for found in _QUANTITY.finditer(text):
        not_numbers.update(range(*found.span()))
        yield Whole("quantity", whole(Decimal(found[1] or found[2])).text)
    for found in _OTHER_TIMES.finditer(text):
        not_numbers.update(range(*found.span()))
    for found in (found for pattern in _DATES for found in pattern.finditer(text)):
        not_numbers.update(range(*found.span()))
        yield _date(found)
    for start, end in _phrases(text, scanner):
        if _PLAIN_NUMBER.fullmatch(part := text[start:end]):
            if start not in not_numbers:
                yield from (whole(part), whole(Decimal(part)))
        elif part:
            yield in_any_case(part) or whole(part)


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Each word, without the punctuation around it."""
    for word in _WORD.finditer(text):
        start = word.end() - len(word[0].lstrip(_OPENING))
        end = word.start() + len(word[0].rstrip(_CLOSING))
        if start < end:
            yield start, end


def _phrases(text: str, scanner: Scanner) -> Iterator[tuple[int, int]]:
    yield len(text) - len(text.lstrip()), len(text.rstrip())
    yield from (quoted.span(quoted.lastindex or 0) for quoted in _QUOTED.finditer(text))
    yield from (placeholder.span() for placeholder in PLACEHOLDER.finditer(text))
    inside = set[int]()
    for start, end, found_type in scanner.spans(text):
        yield start, end
        inside.update(range(start + 1, end))
        if found_type == "address":
            yield from _lines_of_address(text, start, end)
    words = list(word_spans(text))
    for index, (start, stop) in enumerate(words):
        if text[start] in "#@" and text[start + 1 : start + 2].isalnum():
            yield start + 1, stop
        for _, end in () if start in inside else words[index : index + _LONGEST_PHRASE]:
            # A full stop may belong to the last word, and an 's may not.
            ends = {end, end + text.startswith(".", end)}
            if text.endswith(_POSSESSIVE, start, end):
                ends.add(end - 2)
            yield from ((start, one) for one in ends if one not in inside)


def _lines_of_address(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A tool takes the street, the city and the postal code apart."""
    parts = [part.span() for part in re.compile(r"[^,\s][^,\n]*").finditer(text, start, end)]
    for index, (first, last) in enumerate(parts):
        yield from ((first, stop) for _, stop in parts[index:])
        if index:
            words = [(first + a, first + b) for a, b in word_spans(text[first:last])]
            yield from ((a, b) for at, (a, _) in enumerate(words) for _, b in words[at:])


def _date(found: re.Match[str]) -> Whole:
    month = found["month"].lower()
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    year = f"{found['year']}-" if found["year"] else ""
    return Whole("date", f"{year}{number:02}-{int(found['day']):02}")
