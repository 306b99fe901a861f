"""The form of a built-in rule."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from maf_pii.model import Hit

Match = re.Match[str]

# A number is not part of a longer word, decimal, UUID or hyphenated code. `\b` would not do:
# Chinese puts no space around a number.
START = r"(?<![0-9A-Za-z])(?<![0-9]\.)(?<![0-9a-f]{4}-)"
END = r"(?![0-9A-Za-z]|\.(?!0\b)[0-9]|-[0-9a-f]{4})"
# The same edges in a gate, which cannot look around.
GATE_START = r"(?:^|[^0A-Za-z])"
GATE_END = r"(?:$|[^0A-Za-z])"

# A letter or a capital of the Latin, Greek or Cyrillic alphabet.
_ALPHABETS = [*range(0xC0, 0x250), *range(0x386, 0x3D0), *range(0x400, 0x460)]
_CAPITALS = "A-Z" + "".join([letter for letter in map(chr, _ALPHABETS) if letter.isupper()])
LETTER = "[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ώЀ-џḀ-ỿ]"
CAPITAL = f"[{_CAPITALS}]"
GATE_CAPITAL = "[A-ZÀ-ÞĀ-ɏΆ-ϏЀ-Я]"


@dataclass(frozen=True)
class Rule:
    """Finds one kind of value.

    `gate` is an RE2 pattern over the text's shape, in which every digit is 0. It must match
    wherever the rule could find something; the rule runs nowhere else.

    `regex` marks the value as group `value`, or is the value. For the scan to stay linear, each
    repeat in it is bounded, or else possessive and never followed by a failure.

    `check` accepts or rejects a match, given the field's hint. `read` may choose the span as well.

    A `whole` rule that matches an entire ASCII text settles that text.
    """

    type: str
    gate: str
    regex: str
    check: Callable[[Match, str], bool] | None = None
    read: Callable[[Match, str], Hit | None] | None = None
    whole: bool = False

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.regex)

    def hit(self, match: Match, hint: str) -> Hit | None:
        if self.read:
            return self.read(match, hint)
        if self.check and not self.check(match, hint):
            return None
        start, end = match.span("value" if "value" in match.re.groupindex else 0)
        return start, end, self.type


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def any_of(words: str) -> str:
    """Return a regex for any of the words, longest first. An underscore stands for a space."""
    ordered = sorted(set(words.split()), key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(ordered).replace('_', ' ')})"
