"""Whether an agent's level lets a call run without a person."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.findings import Hold
from maf_gateway.policy.model import AUTONOMOUS, Agent, Tool


def changes(tool: Tool) -> bool:
    """A skill changes nothing itself: each of its steps is judged."""
    return tool.effect == "mutating" and not tool.is_skill


def is_weighed(agent: Agent, tool: Tool) -> bool:
    """True where the impact decides. With no threshold, policy may leave it to other checks."""
    if tool.spec.approval_threshold is None and tool.spec.approval.startswith("unless_"):
        return False
    return changes(tool) and agent.level == AUTONOMOUS - 1 and not agent.is_demoted


def reason_to_hold(call: Call, impact: float | None, so_far: float) -> Hold | None:
    """`so_far` is the impact that the task has had through this tool, with no person's approval."""
    agent, tool, figures = call.agent, call.tool, ""
    reason, at, mechanism = None, ("agents", agent.name, "level"), "level"
    if tool.spec.approval == "always":
        reason, at = "the tool always needs approval", ("tools", tool.name, "approval")
        mechanism = "tool"
    elif is_weighed(agent, tool):
        threshold, at = tool.spec.approval_threshold, ("tools", tool.name, "approval_threshold")
        reason, mechanism = _by_impact(threshold, impact, so_far), "impact"
        if impact is not None and threshold is not None:
            figures = f" (impact {impact:g}, threshold {threshold:g})"
    elif changes(tool) and agent.is_demoted:
        reason, mechanism = "the agent is demoted", "demotion"
    elif changes(tool) and agent.level < AUTONOMOUS - 1:
        reason = f"an L{agent.level} agent needs approval for every mutating call"
    free = "each step is judged by itself" if tool.is_skill else "the agent's level needs none"
    call.note((reason or free) + figures, *at, verdict="hold" if reason else "allow")
    return Hold(mechanism, reason) if reason else None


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
