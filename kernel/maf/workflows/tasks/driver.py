"""Takes a task as far as it can go now: to its end, or to where a person is needed."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from maf.agent.profile import Profile
from maf.agent.runtime import Resources
from maf.agent.scope import Scope
from maf.contracts import Failure, Json, Status
from maf.errors import ConfigError, Halt, NotFound, Suspended, Taken
from maf.settings import TaskLimits
from maf.traces.recorder import Listener
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Orders, Piece, Record, Work
from maf.workflows.tasks.registry import Registry

MOST_MISHAPS = 3

_TICK_S = 1
_CANCELLED = Failure("CANCELLED", "A person cancelled it.")


@dataclass(frozen=True)
class Driver:
    resources: Resources
    workflow: str
    walk: Callable[[Job, str, Work], Awaitable[Work]]
    agents: Mapping[str, Profile]
    limits: TaskLimits
    listener: Listener | None = None
    pace: Callable[[], Awaitable[None]] | None = None

    async def drive(self, task_id: str) -> Record:
        registry = Registry(self.resources)
        slot = registry.slot(task_id)
        if (record := await slot.load()) is None or record.workflow != self.workflow:
            raise NotFound(
                f"{self.workflow} has no such task or session, in this store with this secret."
            )
        if record.has_ended:
            return record
        if record.held_until > time.time():
            raise Taken("Another process is working on this task.")
        orders = await registry.orders(task_id)
        if record.status is Status.WAITING_USER and await self._still_waits(record, orders):
            return record
        scope = self._scope(record, request=record.task.payload)

        # A lease that was never given back is a process that died, perhaps of this very task.
        record.mishaps += record.held_until > 0
        if record.mishaps > MOST_MISHAPS:
            record.failure = Failure("DEAD_LETTER", f"{record.mishaps} tries broke off.")
        job = Job(record, slot, orders, scope, self.limits, self.agents)
        record.move(Status.RUNNING)
        waited_for, record.waiting_for = record.waiting_for, []
        await job.save()
        if not (record.failure or record.outcome):
            await self._walk(job, registry, orders)
        if record.waiting_for:
            if record.waiting_for != waited_for:
                record.waiting_since = time.time()
            record.move(Status.WAITING_USER)
            await job.save(release=True)
        else:
            await self._end(job, registry)
        return record

    async def _walk(self, job: Job, registry: Registry, orders: Orders) -> None:
        record, task = job.record, job.record.task
        if orders.cancel != "no":
            record.failure = _CANCELLED
            return
        walking = asyncio.ensure_future(
            self.walk(job, self.workflow, Work(task.task_type, [Piece(None, task.payload)]))
        )
        try:
            while not (await asyncio.wait([walking], timeout=min(_TICK_S, job.left_s)))[0]:
                if job.left_s <= 0:
                    raise Halt("TIMEOUT", f"It did not end in {self.limits.global_timeout_s:g} s.")
                if (await registry.orders(task.id)).cancel != "no":
                    raise Halt(_CANCELLED.code, _CANCELLED.message)
                await job.save()
            record.outcome = walking.result()
        except Suspended as suspended:
            record.waiting_for = suspended.waiting_for
        except Halt as halt:
            record.failure = replace(halt.failure, resumable=False)
        except ConfigError:
            # Nothing broke off, so whoever mends the setting need not wait for the lease.
            record.mishaps += 1
            await job.save(release=True)
            raise
        finally:
            walking.cancel()
            await asyncio.wait([walking])

    def _scope(self, record: Record, request: Json) -> Scope:
        given = (self.resources, record.task.id, record.trace_id, self.listener)
        return Scope(*given, is_shared=len(self.agents) > 1, request=request, pace=self.pace)

    async def _still_waits(self, record: Record, orders: Orders) -> bool:
        if orders.cancel != "no":
            return False
        scope = self._scope(record, request=None)
        for wait in record.waiting_for:
            if "question_id" in wait:
                if wait["question_id"] in orders.rulings:
                    return False
                continue
            try:
                client = await scope.client_of(self.agents[wait["agent"]])
            except Halt as halt:
                return halt.failure.resumable
            if "approval_id" not in wait or not await client.is_pending(wait["approval_id"]):
                return False
        return True

    async def _end(self, job: Job, registry: Registry) -> None:
        record = job.record
        await job.save()
        undo = record.failure is not None and (
            record.failure.code == "TIMEOUT"
            or (await registry.orders(record.task.id)).cancel == "compensate"
        )
        closing = asyncio.ensure_future(self._close(job.scope, compensate=undo))
        try:
            while not (await asyncio.wait([closing], timeout=_TICK_S))[0]:
                await job.save()
            record.compensation = closing.result()
        except Halt as halt:
            record.note("task.not_closed", code=halt.failure.code)
        finally:
            closing.cancel()
        if undo and record.failure:
            how = (record.compensation or {}).get("status")
            said = (
                f"Its rollback is {how}."
                if how
                else f"To undo it: maf-gateway rollback {record.task.id}"
            )
            record.failure = replace(record.failure, message=f"{record.failure.message} {said}")
        record.move(Status.FAILED if record.failure else Status.COMPLETED)
        sessions, record.sessions = record.sessions, []
        record.done, record.workspace, record.handed = {}, [], {}
        await job.save(release=True)
        await registry.forget_work(record.task.id, sessions)

    async def _close(self, scope: Scope, *, compensate: bool) -> Json:
        """An orchestrator closes the shared task. Without one, each agent closes its own."""
        with suppress(ConfigError):
            if not await (client := scope.own_client()).is_agent():
                return (await client.close_task(compensate=compensate)).get("compensation")
        for agent in self.agents.values():
            with suppress(ConfigError):
                await (await scope.client_of(agent)).close_task()
        return None
