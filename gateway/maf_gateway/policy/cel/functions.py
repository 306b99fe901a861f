"""The functions that a policy may call, and corrections to the library's built-in ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from maf_gateway.policy.cel.tree import parse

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


def _items(values: Sequence[Any]) -> Sequence[Any]:
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _sum(*values: Any) -> Any:
    items = _items(values)
    kinds = set(map(type, items))
    if kinds == {timedelta}:
        return sum(items, timedelta())
    if not kinds <= {int, float}:
        raise TypeError
    return sum(items)


def _split(text: str, separator: str | None, limit: int | None = None) -> list[str]:
    if not isinstance(text, str) or not isinstance(separator, str | None):
        raise TypeError
    limit = -1 if limit is None else limit
    if limit == 0:
        return []
    if separator != "":
        return text.split(separator, max(limit - 1, -1))
    if 0 < limit < len(text):
        return [*text[: limit - 1], text[limit - 1 :]]
    return list(text)


def _decimal(number: float) -> str:
    text = format(Decimal(repr(number)), "f")
    return text.removesuffix(".0").replace("Infinity", "inf")


def _number(value: str | bool) -> str:
    if not isinstance(value, str) or value != value.strip() or "x" in value.lower():
        raise ValueError
    return value


def _rfc_3339(text: str) -> str:
    if not _RFC_3339.fullmatch(text):
        raise ValueError
    return text.replace(" ", "T")


def _zone(name: str) -> str:
    """Refuses an unknown zone, because the library would open it as a file and cache the name."""
    if not _OFFSET.fullmatch(name) and name != "UTC" and name not in _zones():
        raise ValueError
    return name


ADDED: dict[str, Callable[..., Any]] = {
    "lowerAscii": lambda text: text.encode().lower().decode(),
    "upperAscii": lambda text: text.encode().upper().decode(),
    "trim": lambda text: text.strip(),
    "split": _split,
    "min": lambda *values: min(_items(values)),
    "max": lambda *values: max(_items(values)),
    "sum": _sum,
}
"""A policy may call each of these as a function or as a method."""

IN_PYTHON = ADDED | {
    "decimal": _decimal,
    "micro": lambda text: text.replace("µs", "us"),
    "number": _number,
    "rfc3339": _rfc_3339,
    "unpadded": lambda text: text[:-1].rstrip("0") + "s" if "." in text else text,
    "zone": _zone,
}
"""The library has no variadic functions, so it passes the arguments of these in one list."""

_CHECKED_NUMBER = "type(x) == string || type(x) == bool ? number([x]) : x"
REPLACEMENTS = {
    # Version 1 policies count a string's bytes, and write numbers with no exponent or padding.
    "size": parse("size(type(x) == string ? bytes(x) : x)"),
    "string": parse(
        "type(x) == double ? decimal([x]) : "
        "type(x) == google.protobuf.Duration ? unpadded([string(x)]) : string(x)"
    ),
    # The library converts values that the specification refuses, such as `true` and ' 1'.
    "int": parse(f"int({_CHECKED_NUMBER})"),
    "uint": parse(f"uint({_CHECKED_NUMBER})"),
    "double": parse(f"double({_CHECKED_NUMBER})"),
    "timestamp": parse("timestamp(type(x) == string ? rfc3339([x]) : x)"),
    # The library does not accept the unit `µs`.
    "duration": parse("duration(type(x) == string ? micro([x]) : x)"),
}
"""A call of one of these functions is replaced by its expression, with `x` as the argument."""
