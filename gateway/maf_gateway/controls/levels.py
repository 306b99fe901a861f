"""Whether an agent's level lets a call run without a person."""

from __future__ import annotations

import math

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.model import AUTONOMOUS, Agent, Tool

OVER_WITH_EARLIER_CALLS = "with that of earlier calls, the impact is not below the threshold"


def impact_of(tool: Tool, arguments: Json) -> float | None:
    """None when it is unknown. A negative impact is unknown, or it would pass any threshold."""
    if tool.impact is None:
        return None
    try:
        value = tool.impact.evaluate({"args": arguments})
        if isinstance(value, bool | str | bytes):
            return None
        impact = float(value)
    except (EvaluationError, OverflowError, TypeError):
        return None
    return impact if math.isfinite(impact) and impact >= 0 else None


def is_weighed(agent: Agent, tool: Tool) -> bool:
    """True where the impact decides."""
    return _changes(tool) and agent.level == AUTONOMOUS - 1 and not agent.is_demoted


def reason_to_hold(agent: Agent, tool: Tool, impact: float | None, so_far: float) -> str | None:
    """`so_far` is the impact that the task has had through this tool, with no person's approval."""
    if tool.spec.approval == "always":
        return "the tool always needs approval"
    if not _changes(tool) or agent.level == AUTONOMOUS:
        return None
    if agent.is_demoted:
        return "the agent is demoted"
    if not is_weighed(agent, tool):
        return f"an L{agent.level} agent needs approval for every mutating call"
    if (threshold := tool.spec.approval_threshold) is None:
        return "the tool has no approval_threshold"
    if impact is None:
        return "the impact is unknown"
    if impact >= threshold:
        return "the impact is not below the threshold"
    if so_far + impact >= threshold:
        return OVER_WITH_EARLIER_CALLS
    return None


def _changes(tool: Tool) -> bool:
    """A skill changes nothing itself: each of its steps is judged."""
    return tool.effect == "mutating" and not tool.is_skill
