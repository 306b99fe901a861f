"""Setting a task's scope. An agent's token can narrow its own, and only an operator's widens it."""

from __future__ import annotations

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec

from maf_gateway import jsondata
from maf_gateway.call import Call, Outcome
from maf_gateway.checks.authenticate import authenticate
from maf_gateway.checks.kill_switch import agent_enabled
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.principal import owner_of
from maf_gateway.tokens import MAX_USER_ID, Role, UserClaims

MAX_WRITES = 2000
MAX_PATTERNS = 50

Writes = Annotated[
    list[Annotated[str, msgspec.Meta(max_length=256)]], msgspec.Meta(max_length=MAX_WRITES)
]


class _Narrowing(msgspec.Struct, forbid_unknown_fields=True):
    writes: Writes
    task_id: str | None = None
    agents: list[str] | None = None


class _Widening(msgspec.Struct, forbid_unknown_fields=True):
    writes: Writes
    agent: str | None = None
    """With `user`, it names the owner of a task that no orchestrator opened."""
    user: Annotated[str, msgspec.Meta(max_length=MAX_USER_ID)] | None = None


def tools_in(call: Call, writes: Writes) -> list[str]:
    """Patterns are expanded now, so that a tool that policy gains later is in no running scope."""
    _require_few_patterns(writes)
    try:
        return sorted(call.policy.expand_tools(writes))
    except ValueError as error:
        raise Refusal(Code.ERR721, f"'writes' is not valid: {error}.") from None


def _granted_in(call: Call, writes: Writes) -> list[str]:
    """The refusal does not tell an agent whether a tool that it lacks exists."""
    _require_few_patterns(writes)
    found = set[str]()
    for index, entry in enumerate(writes):
        granted = frozenset[str]()
        with suppress(ValueError):
            granted = call.policy.expand_tools([entry]).intersection(call.agent.grants)
        if not granted:
            raise Refusal(Code.ERR721, f"writes[{index}] selects no tool that you are granted.")
        found |= granted
    return sorted(found)


def _require_few_patterns(writes: Writes) -> None:
    if sum("*" in entry or ":" in entry for entry in writes) > MAX_PATTERNS:
        raise Refusal(Code.ERR723, f"'writes' has over {MAX_PATTERNS} patterns and groups.")


@dataclass(frozen=True)
class ScopeService:
    env: Environment

    async def narrow(self, call: Call) -> bytes:
        """The steps of `POST /v1/tasks` for an agent's token."""
        env, call.record.action = self.env, "narrow_scope"
        await authenticate(call, env)
        await agent_enabled(call, env)
        body, agent = (await call.body()).value, call.agent
        if not (isinstance(body, dict) and "writes" in body) or body.keys() & {"request", "user"}:
            detail = (
                "An agent's token may give 'task_id' and 'writes'. The rest needs an orchestrator."
            )
            raise Refusal(Code.ERR701, detail)
        asked = await call.body_as(_Narrowing)
        if asked.agents not in (None, [agent.name]):
            raise Refusal(Code.ERR771, "An agent's token sets the scope of that agent alone.")
        bound_to = env.tokens.agent(call.token).task
        task_id = asked.task_id or call.task_id or bound_to or secrets.token_hex(16)
        task = env.tasks.of_call(agent, call.user, task_id, bound_to)
        assert task
        call.act_as(call.principal._replace(task=task))
        await env.tasks.require_never_closed(task)
        writes = call.record.writes = _granted_in(call, asked.writes)
        await env.scopes.narrow(task, agent.name, writes)
        return jsondata.encode({"task_id": task_id, "writes": call.record.writes})

    async def widen(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._widen)

    async def _widen(self, call: Call) -> bytes:
        env, call.record.action = self.env, "widen_scope"
        env.handler.identify_operator(call, Role.ORCHESTRATOR)
        asked, owner, user = await call.body_as(_Widening), None, None
        if asked.agent is not None:
            if asked.agent not in call.policy.agents:
                raise Refusal(Code.ERR772, "There is no such agent.")
            user = env.users.named(call.policy, UserClaims(asked.user, {})) if asked.user else None
            owner = owner_of(asked.agent, user.key if user else None)
        task = env.tasks.named(call.task_id or "", owner)
        call.act_as(call.principal._replace(task=task, user=user))
        call.record.agent, call.record.writes = asked.agent, tools_in(call, asked.writes)
        await env.tasks.require_never_closed(task)
        await env.scopes.widen(task, call.record.writes)
        return jsondata.encode({"task_id": call.task_id, "added": call.record.writes})
