"""Takes a task's lease and runs it until it ends, or must wait for a person or an outage."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from maf.agent.profile import Profile
from maf.agent.runtime import Resources
from maf.agent.scope import Scope
from maf.agent.session import Session
from maf.agent.writes import set_scopes
from maf.contracts import Failure, Json, Listener, Status
from maf.errors import ConfigError, Halt, InUse, NotFound, Suspended
from maf.masking import Masker
from maf.settings import TaskLimits, Writes
from maf.traces.recorder import Recorder
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Commands, Piece, Record, Work
from maf.workflows.tasks.registry import Registry

MAX_FAILED_ATTEMPTS = 3

_TICK_S = 1
# A person ended these, or the gateway accepts no more calls in them.
_FINAL = ("CANCELLED", "STOPPED", "TIMEOUT", "ERR711", "ERR712", "ERR742")
_CANCELLED = Failure("CANCELLED", "A person cancelled it.")

_log = logging.getLogger("maf")


@dataclass(frozen=True)
class Driver:
    resources: Resources
    workflow: str
    execute: Callable[[Job, str, Work], Awaitable[Work]]
    agents: Mapping[str, Profile]
    limits: TaskLimits
    listener: Listener | None = None
    throttle: Callable[[], Awaitable[None]] | None = None
    unmask: bool = False
    writes: Writes | None = None
    inner_writes: Sequence[tuple[Sequence[Profile], Writes]] = ()

    async def drive(self, task_id: str) -> Record:
        registry = Registry(self.resources)
        stored = registry.stored(task_id)
        if (record := await stored.load()) is None or record.workflow != self.workflow:
            raise NotFound(
                f"{self.workflow} has no such task or session, in this store with this secret."
            )
        if record.has_ended:
            return record
        if record.lease_until > time.time():
            raise InUse("Another process is working on this task.")
        commands = await registry.commands(task_id)
        if record.status is Status.WAITING_USER and await self._still_waits(record, commands):
            return record
        scope = self._scope(record, request=record.task.payload)
        if self.unmask:
            await scope.require_orchestrator()

        # An unreleased lease means that a process died, possibly because of this task.
        record.failed_attempts += record.lease_until > 0
        if record.failed_attempts > MAX_FAILED_ATTEMPTS:
            record.failure = Failure(
                "DEAD_LETTER", f"{record.failed_attempts} attempts were interrupted."
            )
        job = Job(record, stored, commands, scope, self.limits, self.agents)
        record.transition_to(Status.RUNNING)
        waited_for, record.waiting_for = record.waiting_for, []
        await job.save()
        if not (record.failure or record.outcome):
            await self._run_workflow(job, registry, commands)
        if record.waiting_for:
            if record.waiting_for != waited_for:
                record.waiting_since = time.time()
            record.transition_to(Status.WAITING_USER)
            await job.save(release=True)
        elif record.failure or record.outcome:
            await self._end(job, registry)
        else:
            record.transition_to(Status.SUSPENDED)
            await job.save(release=True)
        return record

    async def _run_workflow(self, job: Job, registry: Registry, commands: Commands) -> None:
        record, task, spent_s = job.record, job.record.task, job.record.spent_s
        if commands.cancel != "no":
            record.failure = _CANCELLED
            return
        execution = asyncio.ensure_future(self._execute(job))
        try:
            while not (await asyncio.wait([execution], timeout=min(_TICK_S, job.left_s)))[0]:
                if job.left_s <= 0:
                    raise Halt("TIMEOUT", f"It did not end in {self.limits.global_timeout_s:g} s.")
                if (await registry.commands(task.id)).cancel != "no":
                    raise Halt(_CANCELLED.code, _CANCELLED.message)
                await job.save()
            record.outcome = execution.result()
        except Suspended as suspended:
            record.waiting_for, record.outage = suspended.waiting_for, None
        except Halt as halt:
            if halt.failure.transient and self._waits_out(record, halt.failure):
                job.refund_time(spent_s)
            else:
                record.failure = replace(halt.failure, resumable=False, transient=False)
        except ConfigError:
            # Release the lease, so that the task can resume as soon as the setting is fixed.
            record.failed_attempts += 1
            await job.save(release=True)
            raise
        finally:
            execution.cancel()
            await asyncio.wait([execution])

    def _waits_out(self, record: Record, outage: Failure) -> bool:
        if record.outage is None:
            record.waiting_since = time.time()
            record.add_event("task.outage", code=outage.code)
        if time.time() - record.waiting_since >= self.limits.outage_timeout_s:
            return False
        if record.outage is None:
            _log.warning("Task %s waits for an outage to end: %s", record.trace_id, outage.code)
        record.outage = outage
        return True

    async def _execute(self, job: Job) -> Work:
        record, task = job.record, job.record.task
        stated = self.writes if task.writes is None else task.writes
        if (stated is not None or self.inner_writes) and not record.has_scope:
            scopes = (list(self.agents.values()), stated, self.inner_writes)
            record.usage += await set_scopes(job.scope, *scopes, [task.payload])
            record.has_scope = True
            await job.save()
        work = Work(task.task_type, [Piece(None, task.payload)])
        return await self.execute(job, self.workflow, work)

    def _scope(self, record: Record, request: Json) -> Scope:
        return Scope(
            self.resources,
            record.task.id,
            record.trace_id,
            self.listener,
            is_shared=len(self.agents) > 1,
            request=request,
            user=record.task.user,
            user_claims=record.task.user_claims,
            throttle=self.throttle,
        )

    async def _still_waits(self, record: Record, commands: Commands) -> bool:
        if commands.cancel != "no":
            return False
        scope = self._scope(record, request=None)
        for wait in record.waiting_for:
            if "question_id" in wait:
                if wait["question_id"] in commands.rulings:
                    return False
                continue
            try:
                client = await scope.client_for(self.agents[wait["agent"]])
            except Halt as halt:
                return halt.failure.resumable
            if "approval_id" not in wait or not await client.is_pending(wait["approval_id"]):
                return False
        return True

    async def _end(self, job: Job, registry: Registry) -> None:
        record = job.record
        await job.save()
        await self._trace_end(job)
        if record.failure and record.failure.code not in _FINAL:
            await self._withdraw_held_calls(job)
            record.may_retry = True
            record.transition_to(Status.FAILED)
            return await job.save(release=True)
        if self.unmask:
            await self._unmask(job)
        undo = record.failure is not None and (
            record.failure.code == "TIMEOUT"
            or (await registry.commands(record.task.id)).cancel == "compensate"
        )
        closing = asyncio.ensure_future(self._close(job.scope, compensate=undo))
        try:
            while not (await asyncio.wait([closing], timeout=_TICK_S))[0]:
                await job.save()
            record.compensation = closing.result()
        except Halt as halt:
            record.add_event("task.not_closed", code=halt.failure.code)
        finally:
            closing.cancel()
        if undo and record.failure:
            how = (record.compensation or {}).get("status")
            detail = (
                f"Its rollback is {how}."
                if how
                else f"To undo it: maf-gateway rollback {record.task.id}"
            )
            record.failure = replace(record.failure, message=f"{record.failure.message} {detail}")
        record.transition_to(Status.FAILED if record.failure else Status.COMPLETED)
        sessions, record.sessions = record.sessions, []
        record.done, record.workspace, record.handed = {}, [], {}
        await job.save(release=True)
        return await registry.delete_working_state(record.task.id, sessions)

    async def _trace_end(self, job: Job) -> None:
        """With this, a trace has all that it takes to run the task again."""
        record, resources = job.record, self.resources
        ids = (record.trace_id, record.task.id, record.trace_id, self.workflow)
        trace = Recorder(resources.traces, Masker(resources.keys), *ids)
        asked = {"task_type": record.task.task_type, "payload": record.task.payload}
        trace.emit("task.end", asked, code=record.failure and record.failure.code)
        await trace.flush()

    async def _withdraw_held_calls(self, job: Job) -> None:
        """The task stays open for a retry, so its other branches' approvals would not expire."""
        for names in job.record.sessions:
            session = await self.resources.stored(Session, "session", *names).load()
            for wait in (w for w in (session.waiting_for if session else ()) if "approval_id" in w):
                with suppress(ConfigError, Halt):
                    client = await job.scope.client_for(self.agents[wait["agent"]])
                    await client.withdraw(wait["approval_id"])

    async def _unmask(self, job: Job) -> None:
        """This comes before the task is closed, which empties its vault."""
        record = job.record
        if record.failure or (outcome := record.outcome) is None:
            return
        try:
            value = await job.scope.own_client().unmask(outcome.value)
        except Halt as halt:
            record.add_event("task.not_unmasked", code=halt.failure.code)
        else:
            record.outcome = Work(outcome.task_type, [Piece(None, value)], outcome.path)
            await job.save()

    async def _close(self, scope: Scope, *, compensate: bool) -> Json:
        """Close the task at the gateway, as the orchestrator or else as each agent in turn."""
        with suppress(ConfigError):
            if not await (client := scope.own_client()).is_agent():
                return (await client.close_task(compensate=compensate)).get("compensation")
        for agent in self.agents.values():
            with suppress(ConfigError):
                await (await scope.client_for(agent)).close_task()
        return None
