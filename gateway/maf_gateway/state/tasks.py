"""Tasks: whose they are, and whether they are open."""

from __future__ import annotations

import asyncio
from functools import lru_cache

from maf_gateway.audit.record import task_label
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import Agent
from maf_gateway.principal import Task, User, owner_of
from maf_gateway.stores import Stores
from maf_gateway.stores.fast import UNLIMITED, Kind, Quota
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import TASK_ID, TASK_ID_RULE

CLOSED_FOR_S = 30 * 86400


def closed() -> Refusal:
    return Refusal(Code.ERR712, "This task is closed. Stop working on it.")


def task_key(fingerprints: Fingerprints, task_id: str, owner: str | None) -> str:
    return fingerprints.of("task", owner or "", task_id)


def _require_unbound_allowed(agent: Agent) -> None:
    if agent.spec.require_task_token:
        at = ("agents", agent.name, "require_task_token")
        raise Refusal(Code.ERR701, "This agent needs a token that is bound to a task.", at=at)


class Tasks:
    def __init__(self, stores: Stores) -> None:
        self._fast, self._ledger, self._clock = stores.fast, stores.ledger, stores.clock
        self._fingerprints = stores.fingerprints
        self.named = lru_cache(maxsize=4096)(self._named)

    def _named(self, task_id: str, owner: str | None) -> Task:
        """The task of one `owner`, or with None, the task that tokens share."""
        if not TASK_ID.fullmatch(task_id):
            raise Refusal(Code.ERR721, f"{TASK_ID_RULE}.")
        key = task_key(self._fingerprints, task_id, owner)
        return Task(key, task_label(self._fingerprints, task_id), owner is None)

    def of_call(
        self, agent: Agent, user: User | None, task_id: str | None, bound_to: str | None
    ) -> Task | None:
        if bound_to is not None:
            if task_id not in (None, bound_to):
                raise Refusal(Code.ERR721, "Your token is bound to another task than you named.")
            return self.named(bound_to, None)
        _require_unbound_allowed(agent)
        owner = owner_of(agent.name, user.key if user else None)
        return None if task_id is None else self.named(task_id, owner)

    @staticmethod
    def of_held_call(agent: Agent, task: Task | None) -> Task | None:
        if not (task and task.shared):
            _require_unbound_allowed(agent)
        return task

    @staticmethod
    def gate(task: Task) -> Quota:
        """Full once the task is closed."""
        return Quota(task.state("closed"), Kind.LOOK, 1)

    @staticmethod
    def durable_gate(task: Task) -> Change:
        """Fast state can be lost, so a write checks the ledger too."""
        return Change.check(f"closed/{task.key}", None)

    async def require_open(self, call: Call) -> None:
        if call.task and not call.task_checked:
            call.task_checked = True
            if (await self._fast.take([self.gate(call.task)])).refused is not None:
                raise closed()

    async def was_closed(self, task: Task) -> bool:
        return await self._ledger.get(self.durable_gate(task).key) is not None

    async def require_never_closed(self, task: Task) -> None:
        if await self.was_closed(task):
            await self._shut_gate(task)
            raise closed()

    async def close(self, task: Task) -> None:
        mark = Change.put(self.durable_gate(task).key, b"1", self._clock.time() + CLOSED_FOR_S)
        # Each store is tried even if the other is down: either one stops the task's writes.
        for outcome in await asyncio.gather(
            self._shut_gate(task), self._ledger.commit(None, [mark]), return_exceptions=True
        ):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _shut_gate(self, task: Task) -> None:
        await self._fast.take([Quota(self.gate(task).key, Kind.COUNT, UNLIMITED, CLOSED_FOR_S)])
