"""Builds a call's principal from its token."""

from __future__ import annotations

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.principal import Principal


async def authenticate(call: Call, env: Environment) -> None:
    """The token names an agent in the policy, and perhaps a task. No body is read before this."""
    if stored := call.stored_caller:
        call.record.agent = stored.agent
        if call.kind is Kind.TOOL:
            call.record.approval_id = stored.approval_id
        agent = _agent_named(env, call.policy, stored.agent)
    else:
        agent, bound_to = agent_of(env, call.policy, call.token)
    call.record.level, task = agent.level, None
    try:
        if stored:
            task = env.tasks.of_held_call(agent, stored.task)
        else:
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
    return _agent_named(env, policy, name), task


def _agent_named(env: Environment, policy: Policy, name: str) -> Agent:
    if (agent := policy.agents.get(name)) is None:
        raise Refusal(Code.ERR701, "The token's agent is not in the policy.", reason=name)
    return env.kill_switches.at_present_level(agent)
