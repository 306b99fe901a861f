"""The registry and the whitelist. Levels and domains were checked when grants were compiled."""

from __future__ import annotations

from maf_gateway.call import Call, Kind
from maf_gateway.checks.task import invented_tool
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, tool_disabled
from maf_gateway.policy.model import Agent, Grant


async def registered(call: Call, env: Environment) -> None:
    """The tool is in the policy. An invented one raises an alert, and closes the task."""
    if (tool := call.policy.tools.get(call.name)) is None:
        await env.tasks.require_open(call)
        raise await invented_tool(call, env)
    call.tool, call.record.tool = tool, tool.name
    call.note(f"{tool.name} is registered, and is {tool.effect}", "tools", tool.name)


async def granted(call: Call, env: Environment) -> None:
    """The agent is granted the tool, and still has the skill that a step belongs to."""
    agent, skill = call.agent, call
    call.grant = _require_grant(agent, call.name)
    while skill.kind is Kind.STEP and skill.parent:
        skill = skill.parent
        if not _require_grant(agent, skill.name).tool.spec.enabled:
            raise tool_disabled()
    call.note(f"{agent.name} has it", "grants", agent.name, call.name)


def _require_grant(agent: Agent, tool: str) -> Grant:
    if (grant := agent.grants.get(tool)) is None:
        detail = "This tool is not granted to you. Use one of the tools that you can list."
        at = ("grants", agent.name, tool)
        raise Refusal(Code.ERR702, detail, rule=agent.narrowed_by.get(tool), at=at)
    return grant
