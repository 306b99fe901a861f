"""Builds a call's principal from its tokens."""

from __future__ import annotations

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.principal import Principal
from maf_gateway.tokens import AgentClaims, UserClaims


async def authenticate(call: Call, env: Environment) -> None:
    """The tokens name an agent, and perhaps a task and a user. No body is read before this."""
    if stored := call.stored_caller:
        call.record.agent = stored.agent
        if call.kind is Kind.TOOL:
            call.record.approval_id = stored.approval_id
        call.token_refs = stored.token_refs
        agent = agent_named(env, call.policy, stored.agent)
    else:
        claims = env.tokens.agent(call.token)
        call.token_refs = claims.refs
        agent = agent_named(env, call.policy, claims.name)
    call.record.level, task, user = agent.level, None, None
    try:
        if stored:
            user, task = stored.user, env.tasks.of_held_call(agent, stored.task)
        else:
            if stated := await stated_user(call, env, claims):
                user = env.users.named(call.policy, stated)
            task = env.tasks.of_call(agent, user, call.task_id, claims.task)
    finally:
        call.act_as(Principal(agent, task, None, user))
    if stored:
        env.revocations.require_live(stored.token_refs, "The token that asked for this call")
    if agent.spec.require_user and not user:
        detail = "This agent acts for a user. Send MAF-User-Token, or open the task for a user."
        raise Refusal(Code.ERR701, detail, at=("agents", agent.name, "require_user"))
    demoted = ", after a demotion" if agent.is_demoted else ""
    call.note(f"{agent.name} is L{agent.level}{demoted}", "agents", agent.name, "level")
    for cause in env.stores.down.values():
        raise Unavailable(cause)
    if call.malformed:
        raise Refusal(Code.ERR721, call.malformed)


async def not_revoked(call: Call, env: Environment) -> None:
    """The caller's tokens are not revoked by now. A write that was sent still gets its result."""
    is_own_result = call.answer is not None and call.sent and not call.continues
    if not (is_own_result and call.kind is not Kind.MODEL and call.tool.effect != "read"):
        env.revocations.require_live(call.token_refs)


def agent_named(env: Environment, policy: Policy, name: str) -> Agent:
    """At its present level."""
    if (agent := policy.agents.get(name)) is None:
        raise Refusal(Code.ERR701, "The token's agent is not in the policy.", reason=name)
    return env.kill_switches.at_present_level(agent)


async def stated_user(call: Call, env: Environment, claims: AgentClaims) -> UserClaims | None:
    """All that is kept for a shared task is shared, so it has one user, or none."""
    call.signed_in = None
    if call.user_token is None:
        return claims.user
    signed_in = await env.users.verify(call.user_token)
    if claims.task is not None and not (claims.user and claims.user.id == signed_in.id):
        detail = "Your task was not opened for the user whom MAF-User-Token names."
        raise Refusal(Code.ERR701, detail, reason="the task is not that user's")
    env.revocations.require_live(signed_in.refs, "The token in MAF-User-Token")
    call.signed_in, call.token_refs = signed_in, claims.refs + signed_in.refs
    return claims.user or signed_in
