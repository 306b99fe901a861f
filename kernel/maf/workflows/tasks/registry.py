"""Creates, lists and loads stored tasks, and records rulings and cancellations."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from maf import jsontext
from maf.agent.runtime import Resources
from maf.agent.session import Session
from maf.contracts import Status
from maf.errors import ConfigError, NotFound, SessionError
from maf.stores.state import StoredValue
from maf.workflows.tasks import past_rulings
from maf.workflows.tasks.record import Commands, Record, Ruling, Task


@dataclass(frozen=True)
class Registry:
    resources: Resources

    def stored(self, task_id: str) -> StoredValue[Record]:
        return self.resources.stored(Record, "task", task_id)

    async def create(self, task: Task, workflow: str, *, queued: bool = False) -> Record:
        """Store a new task. Submitting the same task again returns the existing record."""
        stored, record = self.stored(task.id), Record(task, workflow, queued=queued)
        try:
            asked = jsontext.loads(jsontext.encode(task))
        except (TypeError, ValueError):
            raise ConfigError("A task's payload must be JSON data.") from None
        with suppress(SessionError):
            await stored.save(record)
            return record
        record = await self.require(task.id)
        if (record.workflow, jsontext.loads(jsontext.encode(record.task))) != (workflow, asked):
            raise SessionError("Another task has this id.")
        return record

    async def require(self, task_id: str) -> Record:
        if record := await self.stored(task_id).load():
            return record
        raise NotFound("There is no such task. It needs the same store and secret as before.")

    async def list_all(self) -> list[Record]:
        """Return every stored task, newest first."""
        resources = self.resources
        keys = await resources.state.keys(resources.prefix("task"))
        loading = (StoredValue(resources.state, resources.keys, Record, key).load() for key in keys)
        return sorted(filter(None, await asyncio.gather(*loading)), key=lambda r: -r.started_at)

    async def commands(self, task_id: str) -> Commands:
        return await self._commands(task_id).load() or Commands()

    async def rule(self, task_id: str, ruling: Ruling) -> Record:
        record = await self.require(task_id)
        asked = [w for w in record.waiting_for if "question_id" in w]
        asked = [q for q in asked if ruling.question_id in (None, q["question_id"])]
        if len(asked) != 1:
            raise SessionError("Name one open question_id. A held call is approved at the gateway.")
        (question,) = asked
        if ruling.decision not in ("continue", "stop"):
            raise ConfigError("A ruling's decision is continue or stop.")
        is_conflict = question["kind"] == "conflict" and ruling.decision == "continue"
        if is_conflict and ruling.values.keys() != question["facts"].keys():
            raise ConfigError(f"Give a value for each of: {', '.join(question['facts'])}.")

        def add(commands: Commands) -> None:
            if commands.rulings.setdefault(question["question_id"], ruling) is not ruling:
                raise SessionError("This question has its ruling.")

        await self._update_commands(task_id, add)
        await past_rulings.save(self.resources, question, ruling)
        return record

    async def cancel(self, task_id: str, *, compensate: bool) -> Record:
        if (record := await self.require(task_id)).has_ended:
            raise SessionError("This task has ended.")
        await self._update_commands(
            task_id, lambda o: setattr(o, "cancel", "compensate" if compensate else "plain")
        )
        return record

    async def retry(self, task_id: str) -> Record:
        """Finished steps keep their results, and the failed one goes on from its checkpoint."""
        stored = self.stored(task_id)
        record = await stored.load() or await self.require(task_id)
        if not (record.failure and record.has_ended):
            raise SessionError("This task has not failed.")
        if not record.may_retry:
            code = record.failure.code
            raise SessionError(f"This task was closed after {code}, so submit a new one.")
        for names in record.sessions:
            slot = self.resources.stored(Session, "session", *names)
            if (session := await slot.load()) and (run := session.run).failure:
                run.failure, run.spent_s, run.was_reminded = None, 0, False
                run.forgiven += run.iterations_used
                await slot.save(session)
        record.failure = record.outage = None
        record.may_retry, record.spent_s, record.failed_attempts = False, 0, 0
        record.transition_to(Status.PENDING)
        await stored.save(record)
        return record

    async def delete_working_state(self, task_id: str, sessions: Sequence[tuple[str, str]]) -> None:
        """Delete the sessions and rulings of a task that has ended."""
        slots = (self.resources.stored(object, "session", *names) for names in sessions)
        await asyncio.gather(
            self._commands(task_id).delete(), *(stored.delete() for stored in slots)
        )

    def _commands(self, task_id: str) -> StoredValue[Commands]:
        return self.resources.stored(Commands, "orders", task_id)

    async def _update_commands(self, task_id: str, change: Callable[[Commands], None]) -> None:
        stored = self._commands(task_id)
        while True:
            change(commands := await stored.load() or Commands())
            with suppress(SessionError):
                return await stored.save(commands)
