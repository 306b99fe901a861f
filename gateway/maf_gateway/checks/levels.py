"""Whether an agent's level lets a call run without a person."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.policy.model import AUTONOMOUS, Agent, Tool


def changes(tool: Tool) -> bool:
    """A skill changes nothing itself: each of its steps is judged."""
    return tool.effect == "mutating" and not tool.is_skill


def is_weighed(agent: Agent, tool: Tool) -> bool:
    """True where the impact decides."""
    return changes(tool) and agent.level == AUTONOMOUS - 1 and not agent.is_demoted


def reason_to_hold(call: Call, impact: float | None, so_far: float) -> str | None:
    """`so_far` is the impact that the task has had through this tool, with no person's approval."""
    agent, tool, figures = call.agent, call.tool, ""
    reason, at = None, ("agents", agent.name, "level")
    if tool.spec.approval == "always":
        reason, at = "the tool always needs approval", ("tools", tool.name, "approval")
    elif is_weighed(agent, tool):
        threshold, at = tool.spec.approval_threshold, ("tools", tool.name, "approval_threshold")
        reason = _by_impact(threshold, impact, so_far)
        if impact is not None and threshold is not None:
            figures = f" (impact {impact:g}, threshold {threshold:g})"
    elif changes(tool) and agent.is_demoted:
        reason = "the agent is demoted"
    elif changes(tool) and agent.level < AUTONOMOUS:
        reason = f"an L{agent.level} agent needs approval for every mutating call"
    free = "each step is judged by itself" if tool.is_skill else "the agent's level needs none"
    call.note((reason or free) + figures, *at, verdict="hold" if reason else "allow")
    return reason


def _by_impact(threshold: float | None, impact: float | None, so_far: float) -> str | None:
    if threshold is None:
        return "the tool has no approval_threshold"
    if impact is None:
        return "the impact is unknown"
    if impact >= threshold:
        return "the impact is not below the threshold"
    if so_far + impact >= threshold:
        return "with that of earlier calls, the impact is not below the threshold"
    return None
