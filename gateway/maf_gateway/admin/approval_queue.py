"""The approvals that wait, as one person sees them."""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from maf_gateway.admin import deciders
from maf_gateway.environment import Environment
from maf_gateway.keys import Unreadable
from maf_gateway.policy.model import Policy
from maf_gateway.principal import owner_of
from maf_gateway.state.approvals import Approval
from maf_gateway.tokens import READERS, Operator

_AT_ONCE = 500


class Waiting(NamedTuple):
    id: str
    entry: Approval | Unreadable
    needs_me: bool

    @property
    def place(self) -> str:
        """Sorts those that need the reader first, and each group by age."""
        return f"{int(not self.needs_me)}{self.id}"

    def matches(self, agent: str, tool: str, user: str) -> bool:
        """In any letter case. A user is given by the label that the audit has."""
        if isinstance(one := self.entry, Unreadable):
            return not (agent or tool or user)
        pairs = (agent, one.agent), (tool, one.tool), (user, one.user.label if one.user else "")
        return all(wanted.casefold() in ("", own.casefold()) for wanted, own in pairs)


async def waiting_for(
    env: Environment, policy: Policy, operator: Operator, after: str = "", limit: int | None = None
) -> list[Waiting]:
    """Oldest first. An unreadable one is listed too, since it may be pending."""

    async def waiting(name: str, entry: Approval | Unreadable) -> Waiting | None:
        if isinstance(entry, Unreadable):
            return Waiting(name, entry, False) if operator.may(*READERS) else None
        is_pending = await env.approvals.status(policy, entry) == "pending"
        if not (is_pending and deciders.may_see(policy, operator, entry)):
            return None
        may_decide = deciders.may_decide(policy, operator, entry)
        return Waiting(
            name, entry, may_decide and not deciders.why_not_approve(policy, operator, entry)
        )

    ids = sorted(name for name in await _queued(env, policy, operator) if name > after)
    found: list[Waiting] = []
    for start in range(0, len(ids), size := limit or _AT_ONCE):
        entries = await env.approvals.many(ids[start : start + size])
        found += filter(None, await asyncio.gather(*(waiting(*one) for one in entries.items())))
        if limit and len(found) >= limit:
            break
    return found[:limit]


async def _queued(env: Environment, policy: Policy, operator: Operator) -> list[str]:
    """An end user's list must not cost a reading of everyone's approvals."""
    if operator.may(*READERS):
        return [queued async for queued in env.approvals.all_queued()]
    key = env.users.key_of(operator.user_id or "")
    queues = (env.approvals.queue_of(owner_of(agent, key)) for agent in policy.agents)
    return [queued for queue in await asyncio.gather(*queues) for queued in queue.ids]
