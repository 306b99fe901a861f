"""On whose behalf a call is made."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from maf_gateway.policy.model import Agent
from maf_gateway.policy.schema.spec import AgentSpec

_NO_AGENT = Agent("", 1, AgentSpec.model_construct(name="", level=1))


class Task(NamedTuple):
    key: str
    """Names the task in the stores. It is one agent's own, unless tokens share the task."""
    label: str
    """The id as the audit shows it."""
    shared: bool

    def state(self, name: str) -> str:
        """The key of one part of the task's fast state."""
        return f"{{task:{self.key}}}:{name}"


class StoredCaller(NamedTuple):
    """Who asked for a call that the gateway makes once it is approved. No token is kept."""

    approval_id: str
    agent: str
    task: Task | None


class Principal(NamedTuple):
    """The one source of identity for rules, idempotency keys, approvals, quotas and the audit."""

    agent: Agent = _NO_AGENT
    """At its present level, which a demotion lowers. By default it has no name and no grants."""
    task: Task | None = None
    operator: str | None = None

    def on_behalf_of(self, agent: str) -> Principal:
        """An operator who undoes the work of an agent, which may since have left the policy."""
        return self._replace(agent=replace(_NO_AGENT, name=agent))


ANONYMOUS = Principal()
