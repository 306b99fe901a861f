"""Builds a call's principal from its token."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.principal import Principal


async def authenticate(call: Call, env: Environment) -> None:
    """The token names an agent in the policy, and perhaps a task. No body is read before this."""
    agent, bound_to = agent_of(env, call.policy, call.token)
    call.record.level, task = agent.level, None
    try:
        task = env.tasks.of_call(agent, call.task_id, bound_to)
    finally:
        call.act_as(Principal(agent, task))
    demoted = ", after a demotion" if agent.is_demoted else ""
    call.note(f"{agent.name} is L{agent.level}{demoted}", "agents", agent.name, "level")
    for cause in env.stores.down.values():
        raise Unavailable(cause)
    if call.malformed:
        raise Refusal(Code.ERR721, call.malformed)


def agent_of(env: Environment, policy: Policy, token: str | None) -> tuple[Agent, str | None]:
    """The token's agent at its present level, and the task that the token is bound to."""
    name, task = env.tokens.agent(token)
    if (agent := policy.agents.get(name)) is None:
        raise Refusal(Code.ERR701, "The token's agent is not in the policy.", reason=name)
    return env.kill_switches.at_present_level(agent), task
