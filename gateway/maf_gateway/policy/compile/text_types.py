"""Reads the text of a path, query, header or form as the type that a schema gives it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.schemas import Schema

_MAX_DEPTH = 32


def typed(schema: Schema | None, name: str, texts: Sequence[str], separator: str | None) -> Json:
    """What does not fit its type stays as it came, for the schema to refuse."""
    root = schema.document if schema else {}
    own = _of_property(name, root)
    if "array" not in _types(own):
        values = [_value(text, _types(own)) for text in texts]
        return values[0] if len(values) == 1 else values
    items = _item_types(own, root)
    pieces = [piece for text in texts for piece in text.split(separator)] if separator else texts
    return [_value(piece, items) for piece in pieces]


def with_one_type(schema: Schema | None) -> frozenset[str]:
    """The arguments that the schema allows in one type alone, apart from null."""
    root = schema.document if schema else {}

    def is_fixed(name: str) -> bool:
        own = _of_property(name, root)
        types = _types(own) - {"null"}
        return len(_item_types(own, root) if types == {"array"} else types) == 1

    # A type that is given in one branch of anyOf or oneOf binds no other branch.
    return frozenset(
        name
        for name, its in root.get("properties", {}).items()
        if isinstance(its, dict) and its.keys() & {"type", "enum", "$ref"} and is_fixed(name)
    )


def _of_property(name: str, root: Json) -> list[Json]:
    holders = _branches(root, root)
    return [b for one in holders for b in _branches(one.get("properties", {}).get(name), root)]


def _item_types(own: Sequence[Json], root: Json) -> set[str]:
    return _types([item for branch in own for item in _branches(branch.get("items"), root)])


def _branches(schema: Json, root: Json) -> Iterator[Json]:
    waiting, seen = [schema], set()
    while waiting:
        if isinstance(schema := waiting.pop(), dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting += (s for key in ("allOf", "anyOf", "oneOf") for s in schema.get(key, ()))
            with suppress(LookupError, TypeError):
                waiting.append(reduce(getitem, schema["$ref"].split("/")[1:], root))


def _types(branches: Sequence[Json]) -> set[str]:
    types: set[str] = set()
    for branch in branches:
        declared = branch.get("type", [])
        types.update([declared] if isinstance(declared, str) else declared)
        if not declared:
            types.update(map(_type_of, branch.get("enum", ())))
    return {"number" if name == "integer" else name for name in types}


def _type_of(value: Json) -> str:
    names = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}
    return names.get(type(value), "number")


def _value(text: str, types: set[str]) -> Json:
    if "string" in types:
        return text
    if "boolean" in types and text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        if _type_of(value := jsondata.parse(text.encode(), _MAX_DEPTH)) in types:
            return value
    return text
