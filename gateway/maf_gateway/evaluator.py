"""Applies the policy's conditions, schemas and expressions to a call's values.

`simulate` has masked values alone, and replaces this with one that knows what it cannot tell.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from maf_gateway.call import Call, Kind
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.calls import PlannedCall, exactly
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.model import Rule
from maf_gateway.upstreams import text_arguments

Scope = Mapping[str, Any]


class Evaluator:
    def matches(self, call: Call, rule: Rule, scope: Scope, types: Collection[str]) -> bool:
        """Raises EvaluationError if the condition fails."""
        wanted, when = rule.spec.condition.data_contains, rule.when
        if wanted is not None and not (types and any(name in types for name in wanted)):
            return False
        if when is None:
            return True
        variants = [scope]
        if "args" in when.variables and call.kind is not Kind.MODEL:
            read = text_arguments.readings(call.tool, call.framing, scope["args"], when)
            variants = [{**scope, "args": arguments} for arguments in read]
        # A demoted agent is judged at both of its levels, so that a demotion never allows more.
        for agent in call.agent.facts:
            fitting = len(variants)
            for variant in variants:
                try:
                    if self._holds(when, {"agent": agent, **variant}):
                        return True
                except EvaluationError:
                    # A condition fails only if it fits no reading of the arguments.
                    if not (fitting := fitting - 1):
                        raise
        return False

    def _holds(self, condition: Expression, scope: Scope) -> bool:
        if not isinstance(matched := self.evaluate(condition, scope), bool):
            raise EvaluationError("not a boolean")
        return matched

    def impact(self, call: Call) -> float | None:
        """None when it is unknown. A negative impact is unknown, or it would pass any threshold."""
        assert call.tool.impact
        try:
            value = self.evaluate(call.tool.impact, {"args": call.arguments})
            if isinstance(value, bool | str | bytes):
                return None
            impact = float(value)
        except (EvaluationError, OverflowError, TypeError):
            return None
        return impact if math.isfinite(impact) and impact >= 0 else None

    def evaluate(self, expression: Expression, scope: Scope) -> Any:
        return expression.evaluate(scope)

    def value(self, expression: Expression, scope: Scope) -> Json:
        return exactly(expression, scope)

    def arguments(self, planned: PlannedCall, scope: Scope) -> bytes:
        return planned.body(scope)

    def breaches(self, schema: Schema, arguments: Json) -> list[dict[str, str]]:
        return schema.breaches(arguments)

    def broken_keyword(self, schema: Schema, result: Json) -> str | None:
        """A place in the schema. A place in the result would name keys that are not masked."""
        if schema.validator.is_valid(result):
            return None
        breach = next(schema.errors(result), None)
        return (breach and "/".join(map(str, breach.schema_path))) or "its root"
