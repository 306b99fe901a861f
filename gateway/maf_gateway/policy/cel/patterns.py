"""CEL's `matches`, and what a pattern costs."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import re2

from maf_gateway.policy.cel import library
from maf_gateway.policy.cel.cost import Budget

_COUNT = re.compile(r"\{(?:\d+,)?(\d{1,4}),?\}", re.ASCII)
_MOST_REPEATS = 1000  # RE2 refuses more, also as the product of nested counts.


def matches(budget: Budget, text: Any, pattern: Any) -> Any:
    """A pattern from the values may be hostile, so it is charged for RE2's worst case."""
    if type(text) is not str or type(pattern) is not str:
        raise TypeError
    budget.spend(len(pattern) * 50)
    repeats = 1
    for count in _COUNT.findall(pattern):
        repeats = min(repeats * max(int(count), 1), _MOST_REPEATS)
    # A Unicode class takes some milliseconds to compile.
    classes = pattern.count("\\p") + pattern.count("\\P")
    size = len(text) if text.isascii() else len(text) * 4
    budget.spend(repeats * (classes * 30_000 + len(pattern) * (10 + size // 8)))
    return library.apply("{}.matches({})", budget, text, pattern)


def matcher(pattern: str) -> Callable[[Budget, Any, Any], Any]:
    """Compiles a policy's own pattern once. The library would compile it for each match."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        search = re2.compile(pattern.encode(), options).search
    except re2.error:
        return matches
    # A count is what lets a text drive RE2 from its DFA to a search that is far slower.
    weight = 4 + sum(map(int, _COUNT.findall(pattern)))

    def match(budget: Budget, text: Any, _: Any) -> bool:
        if type(text) is not str:
            raise TypeError
        budget.spend(30 + (len(text) * weight >> 6))
        return search(text.encode()) is not None

    return match
