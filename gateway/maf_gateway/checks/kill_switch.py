"""The kill switches, as this replica last read them. A write checks them again in its claim."""

from __future__ import annotations

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import tool_disabled


async def agent_enabled(call: Call, env: Environment) -> None:
    """No operator has stopped the agent."""
    env.kill_switches.require_not_stopped(call.agent.name)


async def enabled(call: Call, env: Environment) -> None:
    """Neither the policy nor an operator has disabled the tool or model, or a step's skill."""
    tool = call.tool
    if not tool.spec.enabled:
        raise tool_disabled(at=("tools", tool.name, "enabled"))
    env.kill_switches.require_enabled(tool.name)
    while call.kind is Kind.STEP and call.parent:
        call = call.parent
        env.kill_switches.require_enabled(call.name)


async def still_enabled(call: Call, env: Environment) -> None:
    """No kill switch was set while the call waited, such as for a custom check or a quota."""
    if call.kind not in (Kind.SNAPSHOT, Kind.LOOKUP, Kind.UNDO):
        env.kill_switches.require_not_stopped(call.agent.name)
    env.kill_switches.require_enabled(call.tool.name)
