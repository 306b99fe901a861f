"""Whether an agent's level lets a call run without a person."""

from __future__ import annotations

import math

from maf_gateway.jsondata import Json
from maf_gateway.policy.expressions import EvaluationError
from maf_gateway.policy.model import Tool


def impact_of(tool: Tool, arguments: Json) -> float | None:
    """None when it is unknown. A negative impact is unknown, or it would pass any threshold."""
    if tool.impact is None:
        return None
    try:
        impact = tool.impact.evaluate({"args": arguments})
    except EvaluationError:
        return None
    if isinstance(impact, bool) or not isinstance(impact, int | float):
        return None
    return impact if math.isfinite(impact) and impact >= 0 else None


def reason_to_hold(level: int, tool: Tool, arguments: Json) -> str | None:
    if tool.spec.approval == "always":
        return "the tool always needs approval"
    if tool.effect != "mutating" or level == 5:
        return None
    if level < 4:
        return f"an L{level} agent needs approval for every mutating call"
    impact, threshold = impact_of(tool, arguments), tool.spec.approval_threshold
    if impact is None or threshold is None:
        return "the impact is unknown, or has no threshold"
    return None if impact < threshold else "the impact is not below the threshold"
