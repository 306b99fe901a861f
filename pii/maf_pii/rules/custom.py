"""User-defined patterns. They run on RE2, which does not backtrack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import re2

from maf_pii.findings import Hit, ScanError, check_type_name

# One search is linear, but finding every match is not (`a+b|a`). Windows bound that cost.
_WINDOW = 4096
_MARGIN = 1024


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options


class PatternSet:
    """Reports in one linear pass which of several RE2 patterns occur in a text."""

    def __init__(self, regexes: Sequence[str]) -> None:
        self._set = re2.Set.SearchSet(_options())
        try:
            for regex in regexes:
                self._set.Add(regex)
            # RE2 reports a failed search as no match. This entry tells the two apart.
            self._always: int = self._set.Add(r"\A")
            self._set.Compile()
        except re2.error:
            raise ValueError("the patterns are too large to compile together") from None

    def present(self, text: bytes) -> list[int]:
        found: list[int] = self._set.Match(text) or []
        found.sort()
        if not found or found.pop() != self._always:
            raise ScanError("the pattern search ran out of memory")
        return found


@dataclass(frozen=True)
class Pattern:
    """Text that matches `regex` (RE2 syntax) is a finding of `type`."""

    type: str
    regex: str
    _compiled: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_type_name(self.type)
        try:
            compiled = re2.compile(self.regex, _options())
        except re2.error as error:
            reason = error.args[0]
            reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
            raise ValueError(
                f"{self.regex!r} is not a valid pattern: {reason} "
                "(the syntax is RE2's, which has no lookaround or backreferences)"
            ) from None
        for probe in ("", "a", "0", " "):
            if any(match.start() == match.end() for match in compiled.finditer(probe)):
                raise ValueError(
                    f"{self.regex!r} matches the empty string: make it need at least one character"
                )
        object.__setattr__(self, "_compiled", compiled)


def matches(pattern: Pattern, text: str) -> Iterator[Hit]:
    """Yield the pattern's matches. One that spans windows comes in overlapping parts."""
    for at in range(0, len(text), _WINDOW):
        left = max(0, at - _MARGIN)
        # RE2 accepts only valid Unicode, so a lone surrogate becomes one "?".
        window = text[left : at + _WINDOW + _MARGIN].encode(errors="replace").decode()
        for match in pattern._compiled.finditer(window):
            start, end = left + match.start(), left + match.end()
            if start < end and start < at + _WINDOW and end > at:
                yield start, end, pattern.type
