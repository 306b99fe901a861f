"""The `Rule` class, and regex fragments that the built-in rules share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from maf_pii.findings import Hit

Match = re.Match[str]

# A number is not part of a longer word, decimal, UUID or hyphenated code. `\b` would not do:
# Chinese puts no space around a number.
START = r"(?<![0-9A-Za-z])(?<![0-9]\.)(?<![0-9a-f]{4}-)"
END = r"(?![0-9A-Za-z]|\.(?!0\b)[0-9]|-[0-9a-f]{4})"
# A check digit is strong enough evidence to allow a word right after the number, as in chat.
CHECKED_END = r"(?![0-9]|[A-Za-z]{1,32}[0-9]|\.(?!0\b)[0-9]|-[0-9a-f]{4})"
# The same boundaries for a prefilter, since RE2 has no lookaround.
PREFILTER_START = r"(?:^|[^0A-Za-z])"
PREFILTER_END = r"(?:$|[^0A-Za-z])"

# A letter or a capital of the Latin, Greek or Cyrillic alphabet.
_ALPHABETS = [*range(0xC0, 0x250), *range(0x386, 0x3D0), *range(0x400, 0x460)]
_CAPITALS = "A-Z" + "".join([letter for letter in map(chr, _ALPHABETS) if letter.isupper()])
LETTER = "[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ώЀ-џḀ-ỿ]"
CAPITAL = f"[{_CAPITALS}]"
PREFILTER_CAPITAL = "[A-ZÀ-ÞĀ-ɏΆ-ϏЀ-Я]"


@dataclass(frozen=True)
class Rule:
    """Finds one kind of value.

    `prefilter` is an RE2 pattern over the text with every digit replaced by 0. The rule runs only
    if it matches, so it must match wherever the rule could find something.

    `regex` matches the value, or marks it as the group `value`. To keep the scan linear, each
    repeat in it is bounded, or is possessive and never followed by a failure.

    `check` accepts or rejects a match, given the field's hint. `read` may also choose the span.

    A rule with `needs_cue` runs only if the field name or a context word names its type.
    """

    type: str
    prefilter: str
    regex: str
    check: Callable[[Match, str], bool] | None = None
    read: Callable[[Match, str], Hit | None] | None = None
    needs_cue: bool = False

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.regex)

    @cached_property
    def _group(self) -> int:
        return self.pattern.groupindex.get("value", 0)

    def hit(self, match: Match, hint: str) -> Hit | None:
        if self.read:
            return self.read(match, hint)
        if self.check and not self.check(match, hint):
            return None
        start, end = match.span(self._group)
        return start, end, self.type


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def any_of(words: str) -> str:
    """Return a regex for any of the words, longest first. An underscore means a space."""
    ordered = sorted(set(words.split()), key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(ordered).replace('_', ' ')})"
