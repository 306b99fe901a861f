"""Compiles a syntax tree to closures, which charge a budget as they evaluate it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.cel.functions import function_for
from maf_gateway.policy.cel.library import from_cel
from maf_gateway.policy.cel.loops import FAILURE_COST, FAILURES, Step, loop_parts, loop_step
from maf_gateway.policy.cel.operators import OPERATORS, membership, to_key
from maf_gateway.policy.cel.tree import TYPE_NAMES, Node
from maf_gateway.policy.cel.values import MAX_INT, MIN_INT, Tagged, Uint, to_cel, weigh

_FOLDING_LIMIT = 100_000
_NODE_COSTS = {"name": 1, "field": 1, "has": 1, "method": 4, "map": 10, "loop": 10}


class Reading(NamedTuple):
    """A variable, or a field of one, that an expression mentions."""

    root: str
    path: tuple[str, ...]
    within: str
    """This is `has` or `size` if the field is only passed to that function, and otherwise empty."""

    def read(self, scope: Mapping[str, Any]) -> Any:
        value = scope[self.root]
        for step in self.path[:-1] if self.within == "has" else self.path:
            value = value[step]
        if self.within == "has":
            return self.path[-1] in dict.keys(value)
        return value


class _Code(NamedTuple):
    step: Step
    cost: int
    """What one run costs in a loop, apart from what the step itself charges."""
    is_constant: bool = False


class Program:
    def __init__(self, tree: Node, variables: Collection[str]) -> None:
        self._variables = variables
        self.readings: dict[Reading, None] = {}
        self._step = self._compile(tree).step

    def run(self, scope: Mapping[str, Any], budget: Budget) -> Any:
        value = self._step(scope, budget)
        if type(value) is bool:
            return value
        weigh(value, budget)
        return from_cel(value, budget)

    def _compile(self, node: Node) -> _Code:
        if reading := self._reading(node):
            self.readings[reading] = None
            return _Code(_reader(reading), 4 + len(reading.path))
        if node.kind == "literal":
            value = Uint(node.value) if node.name == "uint" else node.value
            return _constant(None if node.name == "null" else value)
        if node.kind == "name" and node.name in TYPE_NAMES:
            return _constant(Tagged("type", node.name))
        parts = list(map(self._compile, loop_parts(node) if node.kind == "loop" else node.parts))
        steps, own = [part.step for part in parts], _NODE_COSTS.get(node.kind, 2)
        if node.kind == "loop":
            each = 1 + sum(part.cost for part in parts[1:])
            return _Code(loop_step(node, steps, each), own + parts[0].cost)
        step = _step(node, steps)
        if node.kind != "name" and all(part.is_constant for part in parts):
            with suppress(CostExceeded, *FAILURES):
                return _constant(step({}, Budget(_FOLDING_LIMIT)))
        return _Code(step, own + sum(part.cost for part in parts))

    def _reading(self, node: Node) -> Reading | None:
        path: list[str] = []
        within = ""
        if node.kind == "has":
            within, path, node = "has", [node.name], node.parts[0]
        elif node.function == "size" and len(node.parts) == 1:
            within, node = "size", node.parts[0]
        while (key := node.key) is not None:
            path.insert(0, key)
            node = node.parts[0]
        if node.kind == "name" and node.name in self._variables:
            return Reading(node.name, tuple(path), within)
        return None


def _constant(value: Any) -> _Code:
    return _Code(lambda scope, budget: value, 0, is_constant=True)


def _reader(reading: Reading) -> Step:
    root, path, within = reading
    size = function_for(Node("call", "size"))

    def read(scope: Mapping[str, Any], budget: Budget) -> Any:
        try:
            value = scope[root]
            for step in path:
                value = value[step]
            kind = type(value)
            if (kind is str and value.isascii()) or (kind is int and MIN_INT <= value <= MAX_INT):
                return value
            if kind is not list and kind is not dict and kind is not str:
                return to_cel(value, budget)
            # A loop, another rule or the next event of a stream may read the same value again.
            seen, converted = budget.cache.get(reading, (None, None))
            if seen is not value:
                converted = to_cel(value, budget)
                budget.cache[reading] = value, converted
            return converted
        except FAILURES:
            raise KeyError from None

    def measure(scope: Mapping[str, Any], budget: Budget) -> Any:
        try:
            value = reading.read(scope)
            return size(budget, value) if within == "size" else value
        except FAILURES:
            raise KeyError from None

    return measure if within else read


def _step(node: Node, parts: list[Step]) -> Step:
    name = node.name
    match node.kind, name:
        case "name", _:
            return lambda scope, budget: scope[name]
        case "field", _:
            return lambda scope, budget: parts[0](scope, budget)[name]
        case "has", _:
            return lambda scope, budget: dict.__contains__(parts[0](scope, budget), name)
        case "list", _:
            return lambda scope, budget: [part(scope, budget) for part in parts]
        case "map", _:
            return _map(parts)
        case "call", "_&&_" | "_||_":
            return _logic(*parts, decisive=name == "_||_")
        case "call", "_?_:_":
            return _choice(*parts)
        case "call", "@in":
            return _call(membership(), parts)
    return _call(OPERATORS.get(name) or function_for(node), parts)


def _call(function: Callable[..., Any], parts: list[Step]) -> Step:
    match parts:
        case [only]:
            return lambda scope, budget: function(budget, only(scope, budget))
        case [left, right]:
            return lambda scope, budget: function(budget, left(scope, budget), right(scope, budget))
    return lambda scope, budget: function(budget, *[part(scope, budget) for part in parts])


def _map(parts: list[Step]) -> Step:
    pairs = list(zip(parts[::2], parts[1::2], strict=True))

    def build(scope: Mapping[str, Any], budget: Budget) -> dict[Any, Any]:
        built = {}
        for key_of, value_of in pairs:
            key = to_key(budget, key_of(scope, budget))
            if type(key) is float or key in built:
                raise ValueError
            built[key] = value_of(scope, budget)
        return built

    return build


def _logic(left: Step, right: Step, *, decisive: bool) -> Step:
    """Either side can settle the answer, even if the other one fails."""

    def combine(scope: Mapping[str, Any], budget: Budget) -> Any:
        try:
            first = left(scope, budget)
        except FAILURES:
            budget.spend(FAILURE_COST)
            with suppress(*FAILURES):
                if right(scope, budget) is decisive:
                    return decisive
            raise
        if first is decisive or (second := right(scope, budget)) is decisive:
            return decisive
        if type(first) is not bool or type(second) is not bool:
            raise TypeError
        return second

    return combine


def _choice(test: Step, then: Step, otherwise: Step) -> Step:
    def choose(scope: Mapping[str, Any], budget: Budget) -> Any:
        if type(holds := test(scope, budget)) is not bool:
            raise TypeError
        return (then if holds else otherwise)(scope, budget)

    return choose
