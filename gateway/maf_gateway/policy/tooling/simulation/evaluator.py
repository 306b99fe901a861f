"""Applies conditions and schemas to masked values, and notes what it cannot tell."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.checks.levels import is_weighed
from maf_gateway.errors import Decision
from maf_gateway.evaluator import Evaluator, Scope
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.compile.calls import PlannedCall
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.model import Rule
from maf_gateway.policy.tooling.simulation import masked
from maf_gateway.policy.tooling.simulation.stores import Doubts
from maf_gateway.principal import User

UNKNOWN_TYPE = "?"
"""A finding's type, where the audit does not say what personal data a value held."""

_NEXT_TO_NOTHING = 1e-9


class _Unknown(Exception):
    pass


class MaskedEvaluator(Evaluator):
    def __init__(self, doubts: Doubts) -> None:
        self._doubts = doubts

    def matches(
        self, call: Call, rule: Rule, scope: Scope, types: Collection[str], budget: Budget
    ) -> bool:
        wanted = rule.spec.condition.data_contains
        may_contain = wanted and UNKNOWN_TYPE in types and not set(wanted) & set(types)
        try:
            assumed = wanted or () if may_contain else types
            matched = super().matches(call, rule, scope, assumed, budget)
            if not (matched and may_contain):
                return matched
        except _Unknown:
            pass
        except (CostExceeded, EvaluationError):
            if not may_contain:
                raise
        if any(check.trigger is rule for check in call.policy.checks):
            if rule.binds:
                self._doubts.add(f"the check '{rule.name}'", "deny", "hold")
        elif rule.binds:
            decision: Decision = "deny" if rule.spec.action == "deny" else "hold"
            self._doubts.add(f"the rule '{rule.name}'", decision)
        return False

    def impact(self, call: Call, budget: Budget) -> float | None:
        try:
            return super().impact(call, budget)
        except _Unknown:
            if is_weighed(call.agent, call.tool):
                self._doubts.add("the impact", "hold")
            return _NEXT_TO_NOTHING

    def evaluate(self, expression: Expression, scope: Scope, budget: Budget) -> Any:
        legible = masked.legible(expression, scope)
        try:
            return expression.evaluate(legible, budget)
        except (CostExceeded, EvaluationError):
            if legible is scope:
                raise
            raise _Unknown from None

    def value(self, expression: Expression, scope: Scope, budget: Budget) -> Json:
        return (
            masked.LOST
            if masked.hides(expression, scope)
            else super().value(expression, scope, budget)
        )

    def user_facts(self, user: User) -> Scope:
        """The audit has no claims, and no id that is personal data."""
        return {"id": user.id if user.label == user.id else masked.LOST, "claims": masked.LOST}

    def filled(self, call: Call, name: str, budget: Budget) -> Json:
        return call.arguments.get(name, masked.LOST)

    def arguments(self, planned: PlannedCall, scope: Scope, budget: Budget) -> bytes:
        if any(masked.hides(expression, scope) for expression in planned.arguments.values()):
            # An argument that cannot be worked out would end the call as the tool's failure.
            self._doubts.add(f"the arguments of '{planned.tool}'", "allow")
            return jsondata.encode(masked.LOST)
        return super().arguments(planned, scope, budget)

    def breaches(self, schema: Schema, arguments: Json, size: int) -> list[dict[str, str]]:
        if (fits := masked.fits(schema, arguments)) is None:
            self._doubts.add("the input schema", "deny")
        return super().breaches(schema, arguments, size) if fits is False else []

    def broken_keyword(self, schema: Schema, result: Json, size: int) -> str | None:
        is_broken = masked.fits(schema, result) is False
        return super().broken_keyword(schema, result, size) if is_broken else None
