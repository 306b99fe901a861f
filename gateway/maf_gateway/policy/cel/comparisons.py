"""Decides the commonest conditions, which compare fields with literals, without the library.

The library releases the GIL for each evaluation, so a rule can wait behind any busy thread.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from maf_gateway.policy.cel.tree import Node

Test = Callable[[Mapping[str, Any]], bool]
"""Raises KeyError or TypeError unless each field is there, in the very type of its literal."""

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "_==_": operator.eq, "_!=_": operator.ne, "_<_": operator.lt,
    "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge,
}  # fmt: skip


def direct_test(node: Node) -> Test | None:
    match node:
        case Node("name", name):
            return _comparison(operator.eq, name, True)
        case Node("call", function, (Node("name", name), Node("literal", kind, _, value))):
            if function in _OPERATORS and kind in ("string", "int", "double", "bool"):
                return _comparison(_OPERATORS[function], name, value)
        case Node("call", "!_", (part,)) if test := direct_test(part):
            return lambda data: not test(data)
        case Node("call", "_&&_" | "_||_" as function, (left, right)):
            if (first := direct_test(left)) and (second := direct_test(right)):
                if function == "_&&_":
                    return lambda data: first(data) and second(data)
                return lambda data: first(data) or second(data)
    return None


def _comparison(compare: Callable[[Any, Any], bool], name: str, literal: Any) -> Test:
    def test(data: Mapping[str, Any]) -> bool:
        if type(value := data[name]) is not type(literal):
            raise TypeError
        return compare(value, literal)

    return test
