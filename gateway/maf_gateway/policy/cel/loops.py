"""CEL's loops: `all`, `exists`, `exists_one`, `filter` and `map`. Each item is charged for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.tree import Node
from maf_gateway.policy.cel.values import EvaluationError, from_key, weigh

Step = Callable[[Mapping[str, Any], Budget], Any]

FAILURES = (ArithmeticError, EvaluationError, LookupError, RecursionError, TypeError, ValueError)
"""These are CEL's errors, which `||`, `&&`, `all` and `exists` can absorb."""
FAILURE_COST = 20

_TRUE = Node("literal", "bool", value=True)


def loop_parts(loop: Node) -> tuple[Node, ...]:
    """Finds the items, the test and any output in what the parser expands a macro to."""
    items, start, _, step, _ = loop.parts
    if start.name == "bool":
        return items, step.parts[1]
    if start.name == "int":
        return items, step.parts[0]
    test, append = step.parts[:2] if step.function == "_?_:_" else (_TRUE, step)
    return items, test, append.parts[1].parts[0]


def loop_step(loop: Node, steps: list[Step], cost: int) -> Step:
    """`steps` evaluate the `loop_parts`, and `cost` is charged for each item."""
    start = loop.parts[1]
    if start.name == "bool":
        return _search(loop.name, cost, *steps, decisive=not start.value)
    if start.name == "int":
        passing = _collect(loop.name, cost, *steps, output=lambda scope, budget: None)
        return lambda scope, budget: len(passing(scope, budget)) == 1
    items, test, output = steps
    is_part = all(node.kind in ("name", "field") for node in loop_parts(loop)[2].walk())
    return _collect(loop.name, cost, items, test, output=output if is_part else _weighed(output))


def _items(value: Any) -> Iterable[Any]:
    if type(value) is dict:
        return map(from_key, value)
    if type(value) is not list:
        raise TypeError
    return value


def _search(name: str, cost: int, items: Step, test: Step, *, decisive: bool) -> Step:
    def search(scope: Mapping[str, Any], budget: Budget) -> bool:
        inner, failure = dict(scope), None
        for inner[name] in _items(items(scope, budget)):
            budget.spend(cost)
            try:
                if type(holds := test(inner, budget)) is not bool:
                    raise TypeError
                if holds is decisive:
                    return holds
            except FAILURES as error:
                # A later item may still settle the answer.
                budget.spend(FAILURE_COST)
                failure = failure or _kind_of(error)
        if failure:
            raise EvaluationError(failure)
        return not decisive

    return search


def _collect(name: str, cost: int, items: Step, test: Step, *, output: Step) -> Step:
    def collect(scope: Mapping[str, Any], budget: Budget) -> list[Any]:
        inner, outputs = dict(scope), []
        for inner[name] in _items(items(scope, budget)):
            budget.spend(cost)
            if (holds := test(inner, budget)) is True:
                outputs.append(output(inner, budget))
            elif holds is not False:
                raise TypeError
        return outputs

    return collect


def _weighed(output: Step) -> Step:
    """Only `map` keeps what a loop builds, so this bounds the memory of an evaluation."""

    def build(scope: Mapping[str, Any], budget: Budget) -> Any:
        weigh(value := output(scope, budget), budget)
        return value

    return build


def _kind_of(error: Exception) -> str:
    return str(error) if isinstance(error, EvaluationError) else type(error).__name__
