"""Has the library apply one function or operator to scalars.

It gets no list, map or loop. It converts a collection in full while it holds the GIL, its `map`
and `filter` are quadratic, and nothing can stop it once it runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cel_expr_python.cel as cel
from google.protobuf.wrappers_pb2 import StringValue

from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.values import EvaluationError, Tagged, Uint, from_key

_CALL_COST = 100
_ENV = cel.NewEnv()

# An error is named by the start of the library's message.
_KINDS = {
    "UNKNOWN: No matching": "TypeError",
    "OUT_OF_RANGE: integer overflow": "OverflowError",
    "INVALID_ARGUMENT: divide": "ZeroDivisionError",
    "INVALID_ARGUMENT: modulus": "ZeroDivisionError",
}


def apply(form: str, budget: Budget, *operands: Any) -> Any:
    """`form` is CEL, with `{}` for each operand."""
    source, data = _bind(form, operands, budget)
    result = _evaluate(source, data, budget)
    kind = result.type()
    if kind in (cel.Type.TIMESTAMP, cel.Type.DURATION):
        text = _evaluate(f"string({source})", data, budget).plain_value()
        return Tagged("timestamp" if kind == cel.Type.TIMESTAMP else "duration", str(text))
    value: Any = result.plain_value()
    if kind == cel.Type.UINT:
        return Uint(value)
    return bytes(value) if isinstance(value, bytearray) else value


def from_cel(value: Any, budget: Budget) -> Any:
    """Returns plain values, in which a time is cut to microseconds. Weigh the value first."""
    kind = type(value)
    if kind is list:
        return [from_cel(item, budget) for item in value]
    if kind is dict:
        return {from_cel(from_key(k), budget): from_cel(v, budget) for k, v in value.items()}
    if kind is Tagged:
        if value.kind == "type":
            return value.text
        return _evaluate(*_bind("{}", [value], budget), budget).plain_value()
    return int(value) if kind is Uint else value


def _bind(form: str, operands: Sequence[Any], budget: Budget) -> tuple[str, dict[str, Any]]:
    terms, data = [], {}
    for index, value in enumerate(operands):
        term = name = f"v{index}"
        kind = type(value)
        if kind is list or kind is dict or (kind is Tagged and value.kind == "type"):
            raise TypeError
        if kind is Tagged:
            term, value = f"{value.kind}({name})", value.text
        elif kind is Uint:
            term, value = f"uint({name})", int(value)
        elif kind is str or kind is bytes:
            budget.spend(len(value) >> 3)
            # The library cuts `str` and `bytes` at the first NUL, which would hide the rest.
            if kind is bytes:
                value = bytearray(value)
            elif "\0" in value:
                value = StringValue(value=value)
        terms.append(term)
        data[name] = value
    return form.format(*terms), data


def _evaluate(source: str, data: dict[str, Any], budget: Budget) -> cel.Value:
    budget.spend(_CALL_COST)
    try:
        result = _compiled(source).eval(None, data)
    except RuntimeError:
        # The function does not take this many operands.
        raise TypeError from None
    if result.type() == cel.Type.ERROR:
        message = str(result.plain_value())
        kinds = (kind for start, kind in _KINDS.items() if message.startswith(start))
        raise EvaluationError(next(kinds, "RuntimeError"))
    return result


@lru_cache(maxsize=1024)
def _compiled(source: str) -> cel.Expression:
    return _ENV.compile(source, disable_check=True)
