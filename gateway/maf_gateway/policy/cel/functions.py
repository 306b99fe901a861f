"""The functions that a policy may call, and corrections to the library's built-in ones."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any
from zoneinfo import available_timezones

from maf_gateway.policy.cel import library, patterns
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.tree import Node
from maf_gateway.policy.cel.values import Tagged, Uint, to_cel, weigh

GETTERS = {
    "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getFullYear", "getHours",
    "getMilliseconds", "getMinutes", "getMonth", "getSeconds",
}  # fmt: skip
STANDARD = GETTERS | {
    "bool", "bytes", "contains", "double", "duration", "dyn", "endsWith", "int", "matches", "size",
    "startsWith", "string", "timestamp", "type", "uint",
}  # fmt: skip

_OFFSET = re.compile(r"[+-]?([01]\d|2[0-3]):[0-5]\d", re.ASCII)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_zones = cache(available_timezones)
_TYPE_NAMES = {
    bool: "bool", bytes: "bytes", dict: "map", float: "double", int: "int", list: "list",
    str: "string", type(None): "null_type", Uint: "uint",
}  # fmt: skip
_LONGEST_NEEDLE = 256


def _text(budget: Budget, value: Any) -> str:
    """Charges for one pass over a string."""
    if type(value) is not str:
        raise TypeError
    budget.spend(len(value) >> (5 if value.isascii() else 3))
    return value


def _aggregate(combine: Callable[[Any], Any], budget: Budget, *values: Any) -> Any:
    items = values[0] if len(values) == 1 and type(values[0]) is list else list(values)
    budget.spend(10 + len(items) * 2)
    # Generators let other threads run, where a built-in function would hold the GIL throughout.
    if not all(type(item) is int or type(item) is float for item in items):
        weigh(items, budget)
        items = library.from_cel(items, budget)
        if combine is sum:
            if all(type(item) is timedelta for item in items):
                return to_cel(sum(items, timedelta()), budget)
            if not all(type(item) is int or type(item) is float for item in items):
                raise TypeError
    result = combine(item for item in items)
    return result if type(result) is bytes else to_cel(result, budget)


def _split(budget: Budget, text: Any, separator: Any, limit: Any = None) -> list[str]:
    if type(text) is not str or not isinstance(separator, str | None):
        raise TypeError
    limit = -1 if limit is None else limit
    if limit == 0:
        return []
    budget.spend(len(text) * (16 + len(separator or "")) >> 8)
    most = len(text) // 2 if separator is None else text.count(separator)
    budget.spend(16 * (1 + (most if limit < 0 else min(most, limit))))
    if separator != "":
        return text.split(separator, max(limit - 1, -1))
    if 0 < limit < len(text):
        return [*text[: limit - 1], text[limit - 1 :]]
    return list(text)


def _contains(budget: Budget, text: Any, needle: Any) -> Any:
    if type(text) is not str or type(needle) is not str:
        return library.apply("{}.contains({})", budget, text, needle)
    if len(needle) <= _LONGEST_NEEDLE:
        budget.spend(len(text) * (8 + len(needle)) >> 8)
        return needle in text
    # Either search can be quadratic, and the library's does not hold the GIL.
    whole, part = _size(budget, text), _size(budget, needle)
    budget.spend(max(whole - part, 0) * part >> 11)
    return library.apply("{}.contains({})", budget, text, needle)


def _at_edge(test: Callable[[str, str], bool], budget: Budget, text: Any, part: Any) -> bool:
    if type(part) is not str:
        raise TypeError
    budget.spend(len(part) >> 6)
    return test(text, part)


def _size(budget: Budget, value: Any) -> int:
    """Version 1 policies count a string's bytes."""
    if type(value) is str and not value.isascii():
        return len(_text(budget, value).encode())
    if type(value) is Tagged:
        raise TypeError
    return len(value)


def _string(budget: Budget, value: Any) -> Any:
    """Version 1 policies write numbers with no exponent or padding."""
    if type(value) is str or type(value) is int:
        return str(value)
    if type(value) is float:
        budget.spend(20)
        return format(Decimal(repr(value)), "f").removesuffix(".0").replace("Infinity", "inf")
    text = library.apply("string({})", budget, value)
    is_padded = type(value) is Tagged and value.kind == "duration" and "." in text
    return text[:-1].rstrip("0") + "s" if is_padded else text


def _number(name: str, budget: Budget, value: Any) -> Any:
    kind = type(value)
    if _TYPE_NAMES.get(kind) == name:
        return value
    if (kind, name) == (int, "double"):
        return float(value)
    if (kind, name) == (float, "int") and abs(value) < 2**53:
        return int(value)
    if kind is str and len(value) < 16 and value.isascii() and value.isdigit() and name != "uint":
        return int(value) if name == "int" else float(value)
    # The library converts values that the specification refuses, such as `true` and ' 1'.
    if kind is bool or (kind is str and (value != _text(budget, value).strip() or _is_hex(value))):
        raise ValueError
    return library.apply(name + "({})", budget, value)


def _is_hex(text: str) -> bool:
    return "x" in text or "X" in text


def _timestamp(budget: Budget, value: Any) -> Any:
    if type(value) is str:
        budget.spend(len(value) >> 2)
        if not _RFC_3339.fullmatch(value):
            raise ValueError
        value = value.replace(" ", "T")
    return Tagged("timestamp", library.apply("string(timestamp({}))", budget, value))


def _duration(budget: Budget, value: Any) -> Any:
    if type(value) is str:
        budget.spend(len(value))
        value = value.replace("µs", "us")  # The library does not accept this unit.
    return Tagged("duration", library.apply("string(duration({}))", budget, value))


def _in_zone(getter: str, budget: Budget, time: Any, zone: Any) -> Any:
    """Refuses an unknown zone, because the library would open it as a file and cache the name."""
    if not _OFFSET.fullmatch(_text(budget, zone)) and zone != "UTC" and zone not in _zones():
        raise ValueError
    return library.apply(f"{{}}.{getter}({{}})", budget, time, zone)


def _type(budget: Budget, value: Any) -> Tagged:
    budget.spend(4)
    if type(value) is not Tagged:
        return Tagged("type", _TYPE_NAMES[type(value)])
    name = "type" if value.kind == "type" else f"google.protobuf.{value.kind.title()}"
    return Tagged("type", name)


ADDED: dict[str, Callable[..., Any]] = {
    "lowerAscii": lambda budget, text: _text(budget, text).encode().lower().decode(),
    "upperAscii": lambda budget, text: _text(budget, text).encode().upper().decode(),
    "trim": lambda budget, text: _text(budget, text).strip(),
    "split": _split,
    "min": partial(_aggregate, min),
    "max": partial(_aggregate, max),
    "sum": partial(_aggregate, sum),
}
"""A policy may call each of these as a function or as a method."""

_EITHER: dict[str, Callable[..., Any]] = ADDED | {"size": _size, "matches": patterns.matches}
_FUNCTIONS: dict[str, Callable[..., Any]] = _EITHER | {
    **{name: partial(_number, name) for name in ("int", "uint", "double")},
    "string": _string,
    "timestamp": _timestamp,
    "duration": _duration,
    "type": _type,
    "dyn": lambda budget, value: value,
}
_METHODS: dict[str, Callable[..., Any]] = _EITHER | {
    "contains": _contains,
    "startsWith": partial(_at_edge, str.startswith),
    "endsWith": partial(_at_edge, str.endswith),
}


def function_for(call: Node) -> Callable[..., Any]:
    """Returns what takes a budget and the call's operands, of which a receiver is the first."""
    name, count, is_method = call.name, len(call.parts), call.kind == "method"
    if name == "matches" and count == 2 and call.parts[1][:2] == ("literal", "string"):
        return patterns.matcher(call.parts[1].value)
    if name in GETTERS and is_method and count == 2:
        return partial(_in_zone, name)
    if function := (_METHODS if is_method else _FUNCTIONS).get(name):
        return function
    operands = ", ".join(["{}"] * (count - is_method))
    return partial(library.apply, f"{'{}.' * is_method}{name}({operands})")
