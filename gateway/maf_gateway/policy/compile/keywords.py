"""Schema keywords written in Python, which keep the validation of a large value within bounds."""

from __future__ import annotations

from decimal import MAX_PREC, Context, Decimal

from maf_gateway import jsondata
from maf_gateway.jsondata import Json

SWITCH_POINT = "x-maf-switch-point"

_EXACT = Context(prec=MAX_PREC)


class UniqueItems:
    """The library's own is quadratic in numbers that round to the same float."""

    def __init__(self, parent_schema: Json, value: Json, schema_path: Json) -> None:
        self._applies = value is True

    def validate(self, instance: Json) -> None:
        if self._applies and isinstance(instance, list) and len(instance) > 1:
            distinct = {jsondata.encode_sorted(_canonical(item)) for item in instance}
            if len(distinct) < len(instance):
                raise ValueError("the value has non-unique elements")


class SwitchPoint:
    """Takes any value. The library holds the GIL, and Python can pass it on while this runs."""

    def __init__(self, parent_schema: Json, value: Json, schema_path: Json) -> None:
        pass

    def validate(self, instance: Json) -> None:
        pass


def _canonical(value: Json) -> Json:
    """Equal numbers, such as 100 and 1e2, come to have the same JSON."""
    kind = type(value)
    if kind is list:
        return [_canonical(item) for item in value]
    if kind is dict:
        return {key: _canonical(item) for key, item in value.items()}
    if kind is float or kind is Decimal or (kind is int and value % 10 == 0):
        return Decimal(str(value)).normalize(_EXACT) if value else 0
    return value
