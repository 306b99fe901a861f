"""Converts Python values for the library, and converts its results back."""

from __future__ import annotations

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import cel_expr_python.cel as cel
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import StringValue


def to_cel(value: Any) -> Any:
    """Raises an exception for a value that the library would misread or crash on."""
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # The library does not check for half of a surrogate pair.
        # The library cuts a plain string at the first NUL, which would hide the rest from a rule.
        return StringValue(value=value) if "\0" in value else value
    if isinstance(value, int):
        # This raises past a float's range. Infinity could become NaN, which is over no limit.
        return value if -(2**63) <= value < 2**64 else float(value)
    if isinstance(value, dict):
        if any(to_cel(key) is not key for key in value):
            raise ValueError("a key holds NUL")
        return {key: to_cel(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_cel(item) for item in value]
    if isinstance(value, timedelta):
        duration = Duration()
        duration.FromTimedelta(value)
        return duration
    if isinstance(value, datetime):
        timestamp = Timestamp()
        timestamp.FromDatetime(value)
        return timestamp
    if isinstance(value, float | Decimal):
        return float(value)
    if not isinstance(value, bytearray | None):
        raise TypeError  # For example, the library would end `bytes` at the first NUL.
    return value


def from_cel(value: Any) -> Any:
    if isinstance(value, list):
        return [from_cel(item) for item in value]
    if isinstance(value, dict):
        return {key: from_cel(item) for key, item in value.items()}
    if isinstance(value, cel.Type):
        name = value.name().partition("<")[0].lower()
        if name in ("duration", "timestamp"):
            return f"google.protobuf.{name.title()}"
        return "null_type" if name == "null" else name
    return bytes(value) if isinstance(value, bytearray) else value
