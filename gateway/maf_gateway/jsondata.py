"""JSON as the gateway reads and writes it: parsed once, with no number changed."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any

_DIGITS_A_FLOAT_KEEPS = 15
_LONGEST_NUMBER = 400


class NotJson(ValueError):
    """The message gives a position or a cause, never the text."""


class TooDeep(ValueError):
    pass


def _exact_number(text: str) -> float | Decimal:
    """Use a float where it has the written value, so that an amount is never rounded."""
    number = float(text)
    if len(text) <= _DIGITS_A_FLOAT_KEEPS and 1e-300 < abs(number) < 1e300:
        return number
    if len(text) > _LONGEST_NUMBER or math.isinf(number):
        raise ValueError("a number is out of range")
    exact = Decimal(text)
    if exact and not number:
        raise ValueError("a number is out of range")
    return number if Decimal(repr(number)) == exact else exact


decode = msgspec.json.Decoder(float_hook=_exact_number).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def parse(data: bytes, max_depth: int) -> Json:
    """Decode JSON that came from outside."""
    try:
        value = decode(data)
    except RecursionError:
        raise TooDeep from None
    except msgspec.DecodeError as error:
        raise NotJson(str(error)) from None
    except (ArithmeticError, ValueError):
        raise NotJson("a number or a character is out of range") from None
    if data.count(b"{") + data.count(b"[") > max_depth:
        _check_depth(value, max_depth)
    return value


def _check_depth(value: Json, max_depth: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise TooDeep
