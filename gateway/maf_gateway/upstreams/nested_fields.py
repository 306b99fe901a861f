"""Objects and lists in a form or a query, written with brackets: items[0][price]=p1."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.text_types import Field, typed

MAX_DEPTH = 16
MAX_NAME_LENGTH = 1024

_STEPS = re.compile(r"(?:\[[^\[\]]*\])*")

_Node: TypeAlias = "dict[str, _Node] | list[str]"


def flattened(name: str, value: Json, *, indexed: bool = True) -> Iterator[tuple[str, Json]]:
    """Each scalar with its full name. Without `indexed`, a list of scalars is written name[]."""

    def walk(key: str, value: Json, depth: int) -> Iterator[tuple[str, Json]]:
        _check_limits(key, depth)
        if isinstance(value, dict):
            for member, inner in value.items():
                if not member or "[" in member or "]" in member:
                    raise invalid_argument(name, "a name in it is empty, or holds a bracket")
                yield from walk(f"{key}[{member}]", inner, depth + 1)
        elif isinstance(value, list):
            has_indexes = indexed or any(isinstance(item, dict | list) for item in value)
            for index, item in enumerate(value):
                pairs = walk(f"{key}[{index if has_indexes else ''}]", item, depth + 1)
                # To leave an item out would move those that follow it.
                if (first := next(pairs, None)) is None:
                    raise invalid_argument(
                        name, "a form cannot hold a null or empty item of a list"
                    )
                yield first
                yield from pairs
        elif value is not None:
            yield key, value

    return walk(name, value, 0)


def gathered(name: str, field: Field, given: Iterable[tuple[str, list[str]]]) -> Json:
    """The value of `name`, from the brackets that follow it in each field, and that field's texts.

    Refuses what servers read in different ways.
    """
    top: dict[str, _Node] = {}
    for brackets, texts in given:
        _check_limits(name + brackets, brackets.count("["))
        if not _STEPS.fullmatch(brackets):
            raise invalid_argument(name, "write a field in it as name[member][0]")
        *steps, last = [name, *brackets[1:-1].split("][")] if brackets else [name]
        if "" in steps:
            raise invalid_argument(name, "number the items of a list of objects, as in [0][member]")
        node: _Node = top
        for step in steps:
            node = node.setdefault(step, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or node.setdefault(last, texts) is not texts:
            raise invalid_argument(name, "a field in it is given both whole and in parts")
    return _value(name, field, top[name])


def _value(name: str, field: Field, node: _Node) -> Json:
    if isinstance(node, list):
        if len(node) > 1 and "array" not in field.types:
            raise invalid_argument(name, "a field in it is given twice")
        # An empty text unsets a list, and is no item of it.
        return (
            node[0]
            if len(node) == 1 and (not node[0] or field.is_string(node[0]))
            else typed(field, node)
        )
    if isinstance(appended := node.get(""), list):
        if len(node) > 1:
            raise invalid_argument(name, "it mixes [] with indexes or names")
        return [field.items.value_of(text) for text in appended]
    if "array" in field.types or not field.may_be_object:
        indexes = list(map(str, range(len(node))))
        if node.keys() == set(indexes):
            return [_value(name, field.items, node[index]) for index in indexes]
        if "array" in field.types and not field.may_be_object:
            raise invalid_argument(name, "a list's indexes start at 0, and have no gaps")
    return {key: _value(name, field[key], inner) for key, inner in node.items()}


def _check_limits(key: str, depth: int) -> None:
    if depth > MAX_DEPTH or len(key) > MAX_NAME_LENGTH:
        limits = f"{MAX_DEPTH} levels or {MAX_NAME_LENGTH} characters"
        raise Refusal(Code.ERR723, f"The name of a nested field has over {limits}.")
