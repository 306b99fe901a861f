"""CEL's operators. Collections and the commonest scalars are handled here, the rest by the library.

The library releases the GIL for each evaluation, so each one can wait behind a busy thread.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from maf_gateway.policy.cel import library
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.values import BOOLEAN_KEYS, MAX_INT, MIN_INT, Tagged, Uint

Binary = Callable[[Budget, Any, Any], Any]

_NUMBERS = (int, float, Uint)
_EXACT_IN_A_FLOAT = 2**53
_LONGEST_SEARCHED = 16


def _are_exact(a: Any, b: Any) -> bool:
    """Whether these are numbers that Python compares as CEL does, which rounds a long integer."""
    if type(a) not in _NUMBERS or type(b) not in _NUMBERS:
        return False
    return (type(a) is float or abs(a) < _EXACT_IN_A_FLOAT) and (
        type(b) is float or abs(b) < _EXACT_IN_A_FLOAT
    )


def _equal(budget: Budget, a: Any, b: Any) -> bool:
    kind = type(a)
    if kind is not type(b):
        if kind not in _NUMBERS or type(b) not in _NUMBERS:
            return False
        budget.spend(3)
        return bool(a == b if _are_exact(a, b) else library.apply("{} == {}", budget, a, b))
    if kind is str or kind is bytes:
        if len(a) > 255 and len(a) == len(b):
            budget.spend(len(a) >> 8)
    elif kind is list or kind is dict:
        return len(a) == len(b) and _same_items(budget, a, b)
    elif kind is Tagged and a.kind == b.kind != "type":
        return bool(library.apply("{} == {}", budget, a, b))
    return bool(a == b)


def _same_items(budget: Budget, a: Any, b: Any) -> bool:
    for key in a if type(a) is dict else range(len(a)):
        budget.spend(4 + (len(key) >> 7 if type(key) is str else 0))
        if (type(b) is dict and key not in b) or not _equal(budget, a[key], b[key]):
            return False
    return True


def _ordering(form: str, compare: Callable[[Any, Any], bool]) -> Binary:
    def order(budget: Budget, a: Any, b: Any) -> Any:
        kind = type(a)
        if kind is type(b):
            if kind is int or kind is float:
                return compare(a, b)
            if kind is str:
                budget.spend(min(len(a), len(b)) >> 6)
                return compare(a, b)
        return compare(a, b) if _are_exact(a, b) else library.apply(form, budget, a, b)

    return order


def _arithmetic(form: str, computations: dict[type, Callable[[Any, Any], Any]]) -> Binary:
    def calculate(budget: Budget, a: Any, b: Any) -> Any:
        kind = type(a)
        if kind is type(b) and (compute := computations.get(kind)):
            if kind is str or kind is list:
                budget.spend((len(a) + len(b)) >> (5 if kind is str else 2))
            try:
                result = compute(a, b)
            except ZeroDivisionError:
                return library.apply(form, budget, a, b)
            if kind is not int or (MIN_INT <= result <= MAX_INT and a != MIN_INT):
                return result
        return library.apply(form, budget, a, b)

    return calculate


def _quotient(a: int, b: int) -> int:
    """Python rounds down, and CEL rounds towards zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def to_key(budget: Budget, value: Any) -> Any:
    kind = type(value)
    if kind is str:
        budget.spend(len(value) >> 7)
    elif kind is bool:
        return BOOLEAN_KEYS[value]
    elif kind not in _NUMBERS:
        raise TypeError
    return value


def _index(budget: Budget, within: Any, at: Any) -> Any:
    if type(within) is dict:
        return within[to_key(budget, at)]
    if type(within) is not list or type(at) not in _NUMBERS or at != int(at):
        raise TypeError
    if at < 0:
        raise IndexError
    return within[int(at)]


def membership() -> Binary:
    """Returns `in` for one place in an expression, where a loop may search the same list often."""

    def contains(budget: Budget, wanted: Any, within: Any) -> bool:
        if type(within) is dict:
            return to_key(budget, wanted) in within
        if type(within) is not list:
            raise TypeError
        if len(within) > _LONGEST_SEARCHED and (member := _member(budget, wanted)) is not None:
            seen, members = budget.cache.get(contains, (None, None))
            if seen is not within:
                # An index pays off only from the second search.
                budget.cache[contains] = within, None
            else:
                if members is None:
                    budget.spend(len(within) * 16)
                    members = {_member(budget, item) for item in within}
                    budget.cache[contains] = within, members
                return member in members
        if type(wanted) is str and len(within) <= _LONGEST_SEARCHED:
            budget.spend(len(within) * (len(wanted) + 15) >> 8)
            return wanted in within
        for item in within:
            budget.spend(3)
            if _equal(budget, wanted, item):
                return True
        return False

    return contains


def _member(budget: Budget, value: Any) -> str | bytes | None:
    """Numbers become bytes, because their own hashes can be chosen to collide."""
    if type(value) is str:
        budget.spend(len(value) >> 7)
        return value
    if type(value) in _NUMBERS and abs(value) < _EXACT_IN_A_FLOAT:
        budget.spend(4)
        return float.hex(value + 0.0).encode()
    return None


def _not(budget: Budget, value: Any) -> bool:
    if type(value) is not bool:
        raise TypeError
    return not value


def _negative(budget: Budget, value: Any) -> Any:
    if type(value) is float or (type(value) is int and value != MIN_INT):
        return -value
    return library.apply("-{}", budget, value)


OPERATORS: dict[str, Callable[..., Any]] = {
    "_==_": _equal,
    "_!=_": lambda budget, a, b: not _equal(budget, a, b),
    "_<_": _ordering("{} < {}", operator.lt),
    "_<=_": _ordering("{} <= {}", operator.le),
    "_>_": _ordering("{} > {}", operator.gt),
    "_>=_": _ordering("{} >= {}", operator.ge),
    "_+_": _arithmetic("{} + {}", dict.fromkeys((int, float, str, list), operator.add)),
    "_-_": _arithmetic("{} - {}", {int: operator.sub, float: operator.sub}),
    "_*_": _arithmetic("{} * {}", {int: operator.mul, float: operator.mul}),
    "_/_": _arithmetic("{} / {}", {int: _quotient, float: operator.truediv}),
    "_%_": _arithmetic("{} % {}", {int: lambda a, b: a - b * _quotient(a, b)}),
    "_[_]": _index,
    "!_": _not,
    "-_": _negative,
}
