"""Tasks: whose they are, whether they are open, and which prerequisites have run in them."""

from __future__ import annotations

import asyncio
import time
from functools import lru_cache

from maf_gateway.audit.record import task_label
from maf_gateway.call import Call, Task
from maf_gateway.errors import Code, Refusal
from maf_gateway.keys import Fingerprints
from maf_gateway.stores.fast import UNLIMITED, FastState, Kind, Quota
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.tokens import TASK_ID, TASK_ID_RULE

CLOSED_FOR_S = 30 * 86400
_POLL_S = 0.1


def closed() -> Refusal:
    return Refusal(Code.ERR712, "This task is closed. Stop working on it.")


class Tasks:
    def __init__(self, fast: FastState, ledger: Ledger, fingerprints: Fingerprints) -> None:
        self._fast = fast
        self._ledger = ledger
        self._fingerprints = fingerprints
        self.named = lru_cache(maxsize=4096)(self._named)

    def _named(self, task_id: str, owner: str | None) -> Task:
        """The task of one `owner`, or with None, the task that tokens share."""
        if not TASK_ID.fullmatch(task_id):
            raise Refusal(Code.ERR721, f"{TASK_ID_RULE}.")
        key = self._fingerprints.of("task", owner or "", task_id)
        return Task(key, task_label(self._fingerprints, task_id), owner is None)

    def of_call(self, call: Call, bound_to: str | None) -> Task | None:
        if bound_to is not None:
            if call.task_id not in (None, bound_to):
                raise Refusal(Code.ERR721, "Your token is bound to another task than you named.")
            return self.named(bound_to, None)
        if call.agent.spec.require_task_token:
            raise Refusal(Code.ERR701, "This agent needs a token that is bound to a task.")
        return None if call.task_id is None else self.named(call.task_id, call.agent.name)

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
        mark = Change.put(self.durable_gate(task).key, b"1", time.time() + CLOSED_FOR_S)
        # Each store is tried even if the other is down: either one stops the task's writes.
        for outcome in await asyncio.gather(
            self._shut_gate(task), self._ledger.commit(None, [mark]), return_exceptions=True
        ):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _shut_gate(self, task: Task) -> None:
        await self._fast.take([Quota(self.gate(task).key, Kind.COUNT, UNLIMITED, CLOSED_FOR_S)])

    async def require_prerequisites(self, call: Call) -> None:
        required = call.tool.spec.requires
        if not required:
            return
        if call.task is None:
            detail = f"Name a task with MAF-Task-Id, and call {', '.join(required)} in it first."
            raise Refusal(Code.ERR754, detail, missing=required)
        while True:
            done = await self._fast.get(call.task.state("done"), required)
            if not (missing := [name for name in required if name not in done]):
                call.record.prerequisites = {name: by.decode() for name, by in done.items()}
                return
            if not call.wait_left_s:
                detail = f"Call {', '.join(missing)} in this task first."
                raise Refusal(Code.ERR754, detail, missing=missing)
            await asyncio.sleep(_POLL_S)

    async def note_success(self, call: Call) -> None:
        if call.task and call.tool.is_prerequisite and not call.from_other_task:
            by = (call.record.replay_of or call.id).encode()
            await self._fast.put(
                call.task.state("done"), {call.tool.name: by}, call.policy.task.ttl_s
            )
