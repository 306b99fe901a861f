"""Applies the policy's conditions, schemas and expressions to a call's values.

`simulate` has masked values alone, and replaces this with one that knows what it cannot tell.
"""

from __future__ import annotations

import math
from asyncio import CancelledError
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, TypeVarTuple

from maf_gateway import bodies
from maf_gateway.call import Call, Kind
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import Budget, CostExceeded, Paused
from maf_gateway.policy.compile.calls import PlannedCall, exactly
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.model import Rule
from maf_gateway.principal import User
from maf_gateway.upstreams import text_arguments

Scope = Mapping[str, Any]

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

_COST_ON_THE_LOOP = 5000
_LARGE_WORK_BYTES = 2**20


def budget_for(call: Call, rule: Rule | None = None) -> Budget:
    """One check's expressions share a budget, also across the events of a stream.

    Shadow rules and allow rules have another, so that they cannot make a binding rule fail.
    """
    key = call.check, rule is None or rule.binds
    if (budget := call.budgets.get(key)) is None:
        budget = call.budgets[key] = Budget(call.policy.limits.max_expression_cost)
    return budget


async def metered(budget: Budget, work: Callable[[*_Args, Budget], _T], *args: *_Args) -> _T:
    """Starts `work` on the event loop, and starts it again in a thread if it proves costly.

    The size of the values cannot decide this, since nested loops make much work of a few bytes.
    """
    budget.reserve = budget.left - _COST_ON_THE_LOOP if budget.left > _COST_ON_THE_LOOP else 0
    try:
        return work(*args, budget)
    except Paused:
        budget.reserve = 0
    try:
        return await bodies.work_on(_LARGE_WORK_BYTES, work, *args, budget)
    except CancelledError:
        budget.left = 0  # This stops the thread at its next charge.
        raise


class Evaluator:
    def matches(
        self, call: Call, rule: Rule, scope: Scope, types: Collection[str], budget: Budget
    ) -> bool:
        """Raises EvaluationError if the condition fails, or CostExceeded."""
        wanted, when = rule.spec.condition.data_contains, rule.when
        if wanted is not None and not (types and any(name in types for name in wanted)):
            return False
        if when is None:
            return True
        variants = [dict(scope)]
        if "user" in when.variables and call.user:
            variants[0]["user"] = self.user_facts(call.user)
        if "args" in when.variables and call.kind is not Kind.MODEL:
            read = text_arguments.readings(call.tool, call.framing, scope["args"], when, budget)
            variants[0]["args"] = read[0]
            for arguments in read[1:]:
                variants.append({**variants[0], "args": arguments})
        # A demoted agent is judged at both of its levels, so that a demotion never allows more.
        for agent in call.agent.facts:
            fitting = len(variants)
            for variant in variants:
                variant["agent"] = agent
                try:
                    if self._holds(when, variant, budget):
                        return True
                except EvaluationError:
                    # A condition fails only if it fits no reading of the arguments.
                    if not (fitting := fitting - 1):
                        raise
        return False

    def user_facts(self, user: User) -> Scope:
        return user.facts

    def _holds(self, condition: Expression, scope: Scope, budget: Budget) -> bool:
        if not isinstance(matched := self.evaluate(condition, scope, budget), bool):
            raise EvaluationError("not a boolean")
        return matched

    def impact(self, call: Call, budget: Budget) -> float | None:
        """None when it is unknown. A negative impact is unknown, or it would pass any threshold."""
        assert call.tool.impact
        try:
            value = self.evaluate(call.tool.impact, {"args": call.arguments}, budget)
            if isinstance(value, bool | str | bytes):
                return None
            impact = float(value)
        except (CostExceeded, EvaluationError, OverflowError, TypeError):
            return None
        return impact if math.isfinite(impact) and impact >= 0 else None

    def evaluate(self, expression: Expression, scope: Scope, budget: Budget) -> Any:
        return expression.evaluate(scope, budget)

    def value(self, expression: Expression, scope: Scope, budget: Budget) -> Json:
        return exactly(expression, scope, budget)

    def filled(self, call: Call, name: str, budget: Budget) -> Json:
        assert call.user
        return exactly(call.tool.fill[name], {"user": call.user.facts}, budget)

    def arguments(self, planned: PlannedCall, scope: Scope, budget: Budget) -> bytes:
        return planned.body(scope, budget)

    def breaches(self, schema: Schema, arguments: Json, size: int) -> list[dict[str, str]]:
        return schema.breaches(arguments, size)

    def broken_keyword(self, schema: Schema, result: Json, size: int) -> str | None:
        """A place in the schema. A place in the result would name keys that are not masked."""
        if schema.fits(result, size):
            return None
        breach = next(schema.errors(result), None)
        return (breach and "/".join(map(str, breach.schema_path))) or "its root"
