"""Calls that policy spells out, with arguments in CEL: snapshots, rollbacks and skills' steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.compile.expressions import EvaluationError, Expression, compile_expression
from maf_gateway.policy.compile.schemas import Schema, record_of
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.schema import spec

_Schemas = Mapping[str, Schema | None]


@dataclass(frozen=True, slots=True)
class PlannedCall:
    tool: str
    arguments: Mapping[str, Expression]

    def body(self, scope: Mapping[str, Json], budget: Budget) -> bytes:
        """The arguments as JSON. An EvaluationError names the one that cannot be evaluated."""
        values = {}
        for name, expression in self.arguments.items():
            try:
                values[name] = exactly(expression, scope, budget)
            except EvaluationError:
                # An optional argument that the caller left out is left out here too.
                if expression.path[:1] != ("args",):
                    raise EvaluationError(name) from None
        return jsondata.encode(values)

    def reads(self, variable: str) -> bool:
        return any(variable in expression.variables for expression in self.arguments.values())


def exactly(expression: Expression, scope: Mapping[str, Json], budget: Budget) -> Json:
    """Refuses a value in which CEL has rounded one of the scope's numbers."""
    value = expression.evaluate(scope, budget)
    if expression.path:
        return value
    if floats := {n.hex() for n in _numbers(value, budget) if isinstance(n, float)}:
        given = _numbers([scope[name] for name in expression.variables], budget)
        long = (
            n for n in given if isinstance(n, Decimal) or (isinstance(n, int) and abs(n) >= 2**63)
        )
        if any(float(Decimal(n)).hex() in floats for n in long):
            raise EvaluationError("rounded")
    return value


def _numbers(value: Json, budget: Budget) -> Iterator[int | float | Decimal]:
    if isinstance(value, dict | list):
        budget.spend(4 * len(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item, budget)
    elif isinstance(value, int | float | Decimal):
        yield value


@dataclass(frozen=True, slots=True)
class Skill:
    steps: Mapping[str, PlannedCall]
    result: Expression | None


def compile_call(
    written: spec.CallSpec, place: Place, scope: _Schemas, inputs: _Schemas
) -> PlannedCall:
    """`inputs` holds every tool's input schema."""
    if written.tool not in inputs:
        (place / "tool").error(unknown("tool", written.tool, inputs))
    schema = inputs.get(written.tool)
    for name in schema.document.get("required", ()) if schema else ():
        if name not in written.arguments:
            (place / "arguments").error(f"'{written.tool}' requires '{name}'; add it to arguments")
    arguments = {}
    for name, source in written.arguments.items():
        here = place / "arguments" / name
        if schema and (reason := schema.misspelling([name])):
            here.error(reason)
        if expression := _compile(source, here, scope):
            arguments[name] = expression
    return PlannedCall(written.tool, arguments)


def compile_skill(tool: spec.ToolSpec, place: Place, own: Schema | None, inputs: _Schemas) -> Skill:
    steps: dict[str, PlannedCall] = {}
    for index, step in enumerate(tool.steps or ()):
        here, name = place / "steps" / index, step.id or step.tool
        if name in steps:
            here.error(f"two steps are called '{name}'; give this one an id")
        steps[name] = compile_call(step, here, {"args": own, "steps": record_of(*steps)}, inputs)
    if tool.result is None:
        return Skill(steps, None)
    scope = {"args": own, "steps": record_of(*steps)}
    return Skill(steps, _compile(tool.result, place / "result", scope))


def _compile(source: str, place: Place, scope: _Schemas) -> Expression | None:
    return compile_expression(source, place, {name: [schema] for name, schema in scope.items()})
