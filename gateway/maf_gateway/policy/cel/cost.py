"""What an evaluation may spend. Cost is counted and never timed, so that every run agrees.

A unit is about a tenth of a microsecond. Only work that grows with the values is charged: the
rest is bounded by the size of the policy.
"""

from __future__ import annotations

from typing import Any, NoReturn


class CostExceeded(Exception):
    """This is no EvaluationError, so that nothing which absorbs a failure can absorb it."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"the cost limit of {limit} (limits.max_expression_cost)")


class Paused(Exception):
    """The work has reached the budget's reserve. It has no effects, so it can be run again."""


class Budget:
    __slots__ = ("cache", "left", "limit", "reserve")

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit
        self.reserve = 0
        self.cache: dict[object, tuple[Any, Any]] = {}
        """For a place in an expression, the last value seen there and what was made from it."""

    def spend(self, units: int) -> None:
        """Call this before the work that it pays for."""
        if units > self.left - self.reserve:
            raise CostExceeded(self.limit) if units > self.left else Paused
        self.left -= units


class _NoBudget(Budget):
    """Every call shares it, so it keeps nothing."""

    def __init__(self) -> None:
        pass

    @property
    def cache(self) -> NoReturn:  # type: ignore[override]
        raise Paused

    def spend(self, units: int) -> None:
        if units:
            raise Paused


NO_BUDGET = _NoBudget()
"""Most conditions cost nothing. Trying this first spares them a budget and a coroutine."""
