"""The whitelist. Levels and domains were checked when the grants were compiled."""

from __future__ import annotations

from maf_gateway.errors import Code, Refusal, tool_disabled
from maf_gateway.policy.model import Agent, Grant


def unregistered(*, closed_task: bool) -> Refusal:
    closed = " The task is now closed." if closed_task else ""
    detail = f"No such tool is registered.{closed} Stop, and do not make up its result."
    return Refusal(Code.ERR711, detail, alert=True)


def require_grant(agent: Agent, tool: str) -> Grant:
    grant = agent.grants.get(tool)
    if grant is None:
        detail = "This tool is not granted to you. Use one of the tools that you can list."
        raise Refusal(Code.ERR702, detail, rule=agent.narrowed_by.get(tool))
    if not grant.tool.spec.enabled:
        raise tool_disabled()
    return grant
