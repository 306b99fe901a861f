"""The autonomy breaker's judgement of an L5 agent, from the marks of its latest calls."""

from __future__ import annotations

from typing import NamedTuple

from maf_gateway.policy.schema.spec import AutonomySpec

GOOD, REFUSED, TOOL_ERROR = b"g", b"r", b"e"


class Health(NamedTuple):
    calls: int
    success_rate: float
    refusal_rate: float
    tool_error_rate: float


def marks_needed(spec: AutonomySpec) -> int:
    return max(spec.window + spec.evaluations - 1, spec.bad_in_a_row)


def health(spec: AutonomySpec, marks: bytes) -> Health:
    window = marks[-spec.window :]
    calls = len(window)
    return Health(calls, *(window.count(m) / (calls or 1) for m in (GOOD, REFUSED, TOOL_ERROR)))


def reason_to_demote(spec: AutonomySpec, marks: bytes) -> str | None:
    """The rates are evaluated after each call, over the window that ends with it."""
    if len(marks) >= spec.bad_in_a_row and GOOD not in marks[-spec.bad_in_a_row :]:
        return f"{spec.bad_in_a_row} bad calls in a row"
    lasting = _out_of_bounds(spec, marks)
    for back in range(1, spec.evaluations):
        if not lasting:
            break
        lasting = [rate for rate in _out_of_bounds(spec, marks[:-back]) if rate in lasting]
    return f"{lasting[0]} for {spec.evaluations} evaluations in a row" if lasting else None


def _out_of_bounds(spec: AutonomySpec, marks: bytes) -> list[str]:
    now = health(spec, marks)
    bounds = (
        ("a high tool error rate", now.tool_error_rate > spec.max_tool_error_rate),
        ("a high refusal rate", now.refusal_rate > spec.max_refusal_rate),
        ("a low success rate", now.success_rate < spec.min_success_rate),
    )
    return [rate for rate, is_out in bounds if is_out and now.calls >= spec.min_calls]
