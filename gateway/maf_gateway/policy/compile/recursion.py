"""Bounds the cost of listing a value's validation errors, where a schema refers to itself.

The validator decides quickly whether a value fits. To say why not, it follows every branch, and
with two branches that recurse, each level of the value doubles the time and the memory.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import getitem
from urllib.parse import unquote

from maf_gateway.jsondata import Json

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEFINITIONS = ("$defs", "definitions")
_MOST_VALUES = 2000
_MOST_LEVELS = 100


def without_recursion(document: dict[str, Json]) -> dict[str, Json]:
    """A schema that takes the same values, and gives no reasons from behind a large reference."""
    sizes = _Sizes(document)
    return dict(_closed(document, sizes, defined=False))


def _closed(value: Json, sizes: _Sizes, *, defined: bool) -> Json:
    if isinstance(value, list):
        return [_closed(item, sizes, defined=defined) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {k: _closed(v, sizes, defined=defined or k in _DEFINITIONS) for k, v in value.items()}
    for key in _REFERENCES:
        if isinstance(target := copy.get(key), str) and isinstance(copy.get("allOf", []), list):
            # No cycle can pass through a step from outside the definitions into them.
            enters = not defined and target.startswith(tuple(f"#/{k}/" for k in _DEFINITIONS))
            if not enters and sizes.behind(target, 0) > _MOST_VALUES:
                copy["allOf"] = [*copy.get("allOf", []), {"not": {"not": {key: copy.pop(key)}}}]
    return copy


class _Sizes:
    """How many values a reference expands to: unbounded for a cycle or an invalid pointer."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._known: dict[str, float] = {}

    def behind(self, target: str, level: int) -> float:
        if target not in self._known:
            self._known[target] = math.inf
            start, *steps = unquote(target).split("/")
            keys = [step.replace("~1", "/").replace("~0", "~") for step in steps]
            try:
                found = reduce(getitem, keys, self._root)
            except (LookupError, TypeError):
                return math.inf
            if start == "#":
                self._known[target] = self._of(found, level)
        return self._known[target]

    def _of(self, value: Json, level: int) -> float:
        if level > _MOST_LEVELS:
            return math.inf
        if isinstance(value, list):
            return 1 + sum(self._of(item, level + 1) for item in value)
        if not isinstance(value, dict):
            return 1.0
        return 1 + sum(
            self.behind(inner, level + 1)
            if key in _REFERENCES and isinstance(inner, str)
            else self._of(inner, level + 1)
            for key, inner in value.items()
        )
