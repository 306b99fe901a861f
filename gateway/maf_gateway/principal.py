"""On whose behalf a call is made."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from maf_gateway.policy.model import Agent
from maf_gateway.policy.schema.spec import AgentSpec
from maf_gateway.tokens import Refs

_NO_AGENT = Agent("", 1, AgentSpec.model_construct(name="", level=1))


class Task(NamedTuple):
    key: str
    """Names the task in the stores. It has one owner, unless tokens share the task."""
    label: str
    """The id as the audit shows it."""
    shared: bool

    def state(self, name: str) -> str:
        """The key of one part of the task's fast state."""
        return f"{{task:{self.key}}}:{name}"


class User(msgspec.Struct, frozen=True):
    """The person whom an agent works for. It is stored sealed, and the audit gets its label."""

    id: str
    claims: dict[str, Any]
    key: str
    """Names the user in the stores."""
    label: str
    """The id, or a placeholder if the id is personal data."""

    @property
    def facts(self) -> dict[str, Any]:
        """What an expression sees as `user`."""
        return {"id": self.id, "claims": self.claims}

    def __repr__(self) -> str:
        return f"User({self.label!r})"


class StoredCaller(NamedTuple):
    """Who asked for a call that the gateway makes once it is approved. No token is kept."""

    approval_id: str
    agent: str
    task: Task | None
    user: User | None
    token_refs: Refs = ()


class Principal(NamedTuple):
    """The one source of identity for rules, idempotency keys, approvals, quotas and the audit."""

    agent: Agent = _NO_AGENT
    """At its present level, which a demotion lowers. By default it has no name and no grants."""
    task: Task | None = None
    operator: str | None = None
    user: User | None = None

    @property
    def owner(self) -> str:
        return owner_of(self.agent.name, self.user.key if self.user else None)

    def on_behalf_of(self, agent: str, user: User | None) -> Principal:
        """An operator who undoes the work of an agent, which may since have left the policy."""
        return self._replace(agent=replace(_NO_AGENT, name=agent), user=user)


def owner_of(agent: str, user_key: str | None) -> str:
    """Whose a stored thing is. What an agent does for one user is kept apart from all else."""
    return f"{agent}/{user_key}" if user_key else agent


def scope_of_day(owner: str | None, moment: datetime) -> str:
    """The scope of the placeholders of a call that has no task."""
    return f"{owner}/{moment.timestamp() // 86400}"


ANONYMOUS = Principal()
