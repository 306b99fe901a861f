"""CEL's values as Python holds them, and their conversion from and to plain values."""

from __future__ import annotations

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from maf_gateway.policy.cel.cost import Budget

MIN_INT, MAX_INT = -(2**63), 2**63 - 1


class EvaluationError(Exception):
    """The message names only the kind of error, because the library's message can quote a value."""


class Uint(int):
    __slots__ = ()


class Tagged(NamedTuple):
    """A timestamp or a duration, as text that keeps its nanoseconds; a type; or a boolean key."""

    kind: str
    text: str


# Python takes `True` and `1` for the same key.
BOOLEAN_KEYS = {True: Tagged("bool", "true"), False: Tagged("bool", "false")}


def from_key(key: Any) -> Any:
    return key.text == "true" if type(key) is Tagged else key


def to_cel(value: Any, budget: Budget) -> Any:
    """Raises an exception for a value that CEL cannot hold. It copies only what it changes."""
    kind = type(value)
    if kind is bool or kind is float or value is None:
        return value
    if isinstance(value, str):
        if not value.isascii():
            budget.spend(len(value) >> 5)
            value.encode()  # The library does not check for half of a surrogate pair.
        return value if kind is str else str(value)
    if isinstance(value, int):
        if MIN_INT <= value <= MAX_INT:
            return int(value)
        # This raises past a float's range. Infinity could become NaN, which is over no limit.
        return Uint(value) if 0 < value < 2**64 else float(value)
    if isinstance(value, dict | list | tuple):
        return _collection(list(value) if isinstance(value, tuple) else value, budget)
    budget.spend(20)
    if isinstance(value, timedelta):
        return Tagged("duration", f"{Decimal(value // timedelta.resolution).scaleb(-6):f}s")
    if isinstance(value, datetime):
        return Tagged("timestamp", value.isoformat())
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError


def _collection(value: Any, budget: Budget) -> Any:
    is_map, converted = isinstance(value, dict), value
    budget.spend(6 + len(value) * (3 if is_map else 1))
    for key, item in value.items() if is_map else enumerate(value):
        if is_map and type(key) is str:
            budget.spend(len(key) >> 5)
            if b"\0" in key.encode():
                raise ValueError("a key holds NUL")
        kind = type(item)
        if (kind is int and MIN_INT <= item <= MAX_INT) or (kind is str and item.isascii()):
            continue
        if (new := to_cel(item, budget)) is not item:
            converted = value.copy() if converted is value else converted
            converted[key] = new
    return converted


def weigh(value: Any, budget: Budget) -> None:
    """Charges for the memory of a value, as if none of its parts were shared."""
    kind = type(value)
    if kind is str or kind is bytes:
        budget.spend(8 + (len(value) // 2 if value.isascii() else len(value) * 2))
    elif kind is list or kind is dict:
        budget.spend(32 + len(value) * 2)
        for part in value:
            weigh(part, budget)
        for part in value.values() if kind is dict else ():
            weigh(part, budget)
