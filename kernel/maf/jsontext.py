"""JSON encoding and decoding that never rounds a number."""

from __future__ import annotations

from decimal import Decimal

import msgspec
from pydantic import BaseModel

from maf.contracts import Json


def _number(text: str) -> float | Decimal:
    number, exact = float(text), Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def _plain(value: object) -> Json:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    raise TypeError(f"{type(value).__name__} is not JSON")


_decode = msgspec.json.Decoder(float_hook=_number).decode
encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_plain).encode


def loads(text: str | bytes) -> Json:
    """Parse JSON. Raises ValueError."""
    try:
        return _decode(text)
    except (ArithmeticError, RecursionError):
        raise ValueError("it nests too deep, or holds a number out of range") from None


def dumps(value: Json) -> str:
    return encode(value).decode()


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)
