"""Infers the JSON type of each argument from the way that a condition uses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import repeat

from maf_gateway.policy.cel.functions import GETTERS
from maf_gateway.policy.cel.tree import Node

Types = frozenset[str]

_NONE: Types = frozenset()
_STRING, _NUMBER, _BOOLEAN, _ARRAY, _OBJECT = (
    frozenset({name}) for name in ("string", "number", "boolean", "array", "object")
)
_SCALARS = _STRING | _NUMBER | _BOOLEAN
_LITERALS = {
    "string": _STRING,
    "bool": _BOOLEAN,
    "int": _NUMBER,
    "uint": _NUMBER,
    "double": _NUMBER,
}
_FIELD_TYPES = {
    "name": _STRING, "effect": _STRING, "domain": _STRING, "level": _NUMBER, "external": _BOOLEAN,
}  # fmt: skip
_COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")

# This table gives the types of each function's operands and of its result.
_SIGNATURES: dict[str, tuple[tuple[Types, ...], Types]] = {
    **dict.fromkeys(("_&&_", "_||_", "!_"), ((_BOOLEAN, _BOOLEAN), _BOOLEAN)),
    **dict.fromkeys(("_-_", "_*_", "_/_", "_%_", "-_"), ((_NUMBER, _NUMBER), _NUMBER)),
    **dict.fromkeys(("contains", "startsWith", "endsWith", "matches"), ((_STRING,) * 2, _BOOLEAN)),
    **dict.fromkeys(("lowerAscii", "upperAscii", "trim"), ((_STRING,), _STRING)),
    **dict.fromkeys((*_COMPARISONS, "@in", "bool"), ((), _BOOLEAN)),
    **dict.fromkeys(("int", "uint", "double", "size", "sum"), ((), _NUMBER)),
    **dict.fromkeys(GETTERS, ((_NONE, _STRING), _NUMBER)),
    "split": ((_STRING, _STRING, _NUMBER), _ARRAY | {"array:string"}),
    "string": ((), _STRING),
}


def argument_types(condition: Node) -> dict[str, Types]:
    """Leaves out an argument whose use says nothing about its type."""
    found: dict[str, Types] = defaultdict(frozenset)
    _use(condition, _BOOLEAN, {}, found)
    return {name.removeprefix("args."): types for name, types in found.items() if types}


def _array_of(items: Types) -> Types:
    return _ARRAY | {f"array:{name}" for name in items & _SCALARS}


def _items_of(array: Types) -> Types:
    return frozenset(name for name in _SCALARS if f"array:{name}" in array)


def _any_of(nodes: Iterable[Node], local: Mapping[str, Types]) -> Types:
    return _NONE.union(*map(_known, nodes, repeat(local)))


def _members(node: Node, local: Mapping[str, Types]) -> Types:
    """Returns the types of a list's items, or of a map's keys."""
    return _any_of(node.parts[::2], local) if node.kind == "map" else _items_of(_known(node, local))


def _known(node: Node, local: Mapping[str, Types]) -> Types:
    """Returns the types that do not depend on the arguments. `local` holds loop variables."""
    parts = node.parts
    if node.key and parts[0].kind == "name" and parts[0].name in ("agent", "target", "tool"):
        return _FIELD_TYPES.get(node.key, _NONE)
    match node.kind, node.function:
        case "literal", _:
            return _LITERALS.get(node.name, _NONE)
        case "name", _:
            return local.get(node.name, _NONE)
        case "has", _:
            return _BOOLEAN
        case "list", _:
            return _array_of(_any_of(parts, local))
        case "map", _:
            return _OBJECT
        case "loop", _:
            step = _known(parts[3], {**local, node.name: _members(parts[0], local)})
            return _known(parts[4], {node.value: step})
        case _, "_[_]" if parts[0].kind == "map":
            return _any_of(parts[0].parts[1::2], local)
        case _, "_[_]":
            return _members(parts[0], local)
        case _, "_?_:_":
            return _any_of(parts[1:], local)
        case _, "min" | "max" if len(parts) == 1:
            return _members(parts[0], local)
        case _, "_+_" | "min" | "max":
            return _any_of(parts, local)
    return _SIGNATURES.get(node.function, ((), _NONE))[1]


def _use(node: Node, wanted: Types, local: Mapping[str, Types], found: dict[str, Types]) -> None:
    """Records in `found` the types that the arguments need for the node to have a `wanted` type."""
    if node.key is not None and node.parts[0] == Node("name", "args"):
        found[f"args.{node.key}"] |= wanted
    elif node.kind == "name" and node.name in local:
        found[node.name] |= wanted
    elif node.function in _COMPARISONS and Node("name", "args") in node.parts:
        for other in node.parts:
            _use(other, _NONE, local, found)
            entries = other.parts if other.kind == "map" else ()
            for key, value in zip(entries[::2], entries[1::2], strict=True):
                if key.kind == "literal":
                    found[f"args.{key.value}"] |= _known(value, local)
    elif node.kind == "loop":
        items, _, _, step, _ = node.parts
        hidden = found.pop(node.name, _NONE)
        _use(step, wanted, {**local, node.name: _members(items, local)}, found)
        uses = found.pop(node.name, _NONE)
        found[node.name] = hidden if node.name in local else _NONE
        _use(items, _array_of(uses), local, found)
    else:
        types = _operand_types(node, wanted, local)
        for index, part in enumerate(node.parts):
            _use(part, types[index] if index < len(types) else _NONE, local, found)


def _operand_types(node: Node, wanted: Types, local: Mapping[str, Types]) -> tuple[Types, ...]:
    parts = node.parts
    match node.kind, node.function:
        case "field", _:
            return (_OBJECT,)
        case "list", _:
            return (_items_of(wanted),) * len(parts)
        case _, "_[_]":
            index = _known(parts[1], local)
            as_list = _NONE if index == _STRING else _array_of(wanted)
            keys = _members(parts[0], local) if parts[0].kind == "map" else _NONE
            keys = _NUMBER if _known(parts[0], local) >= _ARRAY else keys
            return as_list | (_NONE if index == _NUMBER else _OBJECT), keys
        case _, "@in":
            return _members(parts[1], local), _array_of(_known(parts[0], local))
        case _, "_?_:_":
            return _BOOLEAN, wanted, wanted
        case _, "sum" | "min" | "max" | "_+_":
            each = _known(node, local) or wanted - _BOOLEAN
            each |= _array_of(_items_of(wanted)) if each >= _ARRAY else _NONE
            return (_array_of(each),) if len(parts) == 1 else (each,) * len(parts)
        case _, function if function in _COMPARISONS:
            left, right = _known(parts[1], local), _known(parts[0], local)
            # As text, "9" would be greater than "10". Text that is no number stays text.
            is_order = function not in ("_==_", "_!=_")
            return (_NUMBER, _NUMBER) if is_order and not (left or right) else (left, right)
    return _SIGNATURES.get(node.function, ((), _NONE))[0]
