"""JSON as the gateway reads and writes it: parsed once, with no number changed."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any

_DIGITS_A_FLOAT_KEEPS = 15
_LONGEST_NUMBER = 400
_MANY_OBJECTS = 20_000
_STEP_BYTES = 256 * 1024
_STEP_ITEMS = 256
_LEVELS_SEARCHED = 4
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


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
    objects = count(data, b"{")
    try:
        value = decode(data) if objects < _MANY_OBJECTS else _decode_in_steps(data)
    except RecursionError:
        raise TooDeep from None
    except (msgspec.DecodeError, json.JSONDecodeError) as error:
        raise NotJson(str(error)) from None
    except (ArithmeticError, ValueError):
        raise NotJson("a number or a character is out of range") from None
    if objects + count(data, b"[") > max_depth:
        _check_depth(value, max_depth)
    return value


# One call into C holds the GIL throughout, and so stalls the event loop even from a thread.
# The functions below therefore take a large value in steps.


def count(data: bytes, byte: bytes) -> int:
    if len(data) <= _STEP_BYTES:
        return data.count(byte)
    return sum(data.count(byte, at, at + _STEP_BYTES) for at in range(0, len(data), _STEP_BYTES))


def _decode_in_steps(data: bytes) -> Json:
    """The standard decoder passes the GIL on whenever a hook runs."""
    if _SURROGATE.search(data):
        msgspec.json.decode(data, type=msgspec.Raw)  # It refuses a lone one.
    return json.loads(
        data.decode(), parse_float=_exact_number, parse_constant=decode, object_hook=lambda v: v
    )


def encoder_for(size: int) -> Callable[[Json], bytes]:
    """For a value whose JSON has about `size` bytes."""
    return encode if size <= _STEP_BYTES else _encode_in_steps


def _encode_in_steps(value: Json, levels: int = _LEVELS_SEARCHED) -> bytes:
    """Looks for long lists in the top levels, since those make most large values large."""
    if type(value) is list and len(value) > _STEP_ITEMS:
        steps = range(0, len(value), _STEP_ITEMS)
        return b"[%s]" % b",".join([encode(value[at : at + _STEP_ITEMS])[1:-1] for at in steps])
    if levels and type(value) is list:
        return b"[%s]" % b",".join([_encode_in_steps(item, levels - 1) for item in value])
    if levels and type(value) is dict:
        members = [encode(k) + b":" + _encode_in_steps(v, levels - 1) for k, v in value.items()]
        return b"{%s}" % b",".join(members)
    return encode(value)


def release(values: list[Json]) -> None:
    """Frees the values one container at a time. None is changed, since another may refer to it."""
    while values:
        if type(value := values.pop()) is list:
            for at in range(0, len(value), _STEP_ITEMS):
                values += value[at : at + _STEP_ITEMS]
        elif type(value) is dict and value:
            values += value.values()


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
