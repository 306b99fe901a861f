"""Which whole values a request names, a result vouches for, and a call needs vouched for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import TrustedArgument, Whole, values_at, whole
from maf_gateway.policy.model import Tool
from maf_pii import PLACEHOLDER, Scanner

_LONGEST_PHRASE = 4

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN}]+|[^\s{_HAN}，。、；：！？（）《》「」“”]+")
_OPENING, _CLOSING = "\"'`‘([<{*", "\"'`’)]>}*.,;:!?"
# Not 1,200 or 1.200, which mean different amounts in different countries.
_AMOUNT = re.compile(r"[$€£¥￥]?((?:0|[1-9][0-9]*)(?:\.[0-9]{1,2})?)[$€£]?")
_QUOTED = re.compile(r'"([^"\n]{1,200})"|“([^“”\n]{1,200})”|「([^「」\n]{1,200})」')


class UnlistedValue(NamedTuple):
    """A value that policy does not list, so that a source must vouch for it."""

    argument: TrustedArgument
    at: str
    value: Whole


def unlisted_values(tool: Tool, arguments: Json) -> list[UnlistedValue]:
    return [
        UnlistedValue(argument, at, compared)
        for argument in tool.trusted_arguments
        for at, value in values_at(arguments, argument.path)
        if (compared := whole(value)) not in argument.listed
    ]


def vouched_by(tool: Tool, arguments: Json, result: Json) -> set[Whole]:
    """A value that the agent sent proves nothing by coming back."""
    found = {whole(value) for path in tool.trusted_fields for _, value in values_at(result, path)}
    sent: set[str] = set()
    for leaf in _leaves(arguments):
        texts = [leaf, *(leaf[start:end] for start, end, _ in _words(leaf))]
        sent.update(map(_loosely, texts))
    return {value for value in found if _loosely(value.text) not in sent}


def named_in(request: Json, scanner: Scanner) -> set[Whole]:
    return {whole(part) for text in _leaves(request) for part in _parts(text, scanner)}


def _parts(text: str, scanner: Scanner) -> Iterator[str | Decimal]:
    """All of it, its personal values, what it quotes, and its runs of words. No piece of those."""
    yield text.strip()
    yield from (quoted[quoted.lastindex or 0] for quoted in _QUOTED.finditer(text))
    yield from (placeholder[0] for placeholder in PLACEHOLDER.finditer(text))
    inside = set[int]()
    for start, end, _ in scanner.spans(text):
        yield text[start:end]
        inside.update(range(start + 1, end))
    words = list(_words(text))
    for index, (start, stop, _) in enumerate(words):
        if start not in inside and (amount := _AMOUNT.fullmatch(text, start, stop)):
            yield Decimal(amount[1])
        for _, *ends in () if start in inside else words[index : index + _LONGEST_PHRASE]:
            yield from (text[start:end] for end in set(ends) if end not in inside)


def _words(text: str) -> Iterator[tuple[int, int, int]]:
    """Each word's start and end, and its end with the full stop that may belong to it."""
    for word in _WORD.finditer(text):
        start = word.end() - len(word[0].lstrip(_OPENING))
        end = word.start() + len(word[0].rstrip(_CLOSING))
        if start < end:
            yield start, end, end + text.startswith(".", end)


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value if isinstance(value, str) else whole(value).text


def _loosely(text: str) -> str:
    """A tool may tidy a value before it echoes it."""
    return "".join(filter(str.isalnum, text.casefold()))
