"""The form of a built-in rule."""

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
# A check digit is proof enough to let a word run on after the number, as it does in chat.
CHECKED_END = r"(?![0-9]|[A-Za-z]{1,32}[0-9]|\.(?!0\b)[0-9]|-[0-9a-f]{4})"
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

    A rule that `needs_cue` runs only where the field or a word of the text names its type.
    """

    type: str
    gate: str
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
    """Return a regex for any of the words, longest first. An underscore stands for a space."""
    ordered = sorted(set(words.split()), key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(ordered).replace('_', ' ')})"
