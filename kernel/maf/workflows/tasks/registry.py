"""Stored tasks, and what people may do to one from outside: ask after it, rule on it, cancel it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from maf import jsontext
from maf.agent.runtime import Resources
from maf.errors import ConfigError, NotFound, SessionError
from maf.stores.state import Slot
from maf.workflows.tasks import past_rulings as precedents
from maf.workflows.tasks.record import Orders, Record, Ruling, Task


@dataclass(frozen=True)
class Registry:
    resources: Resources

    def slot(self, task_id: str) -> Slot[Record]:
        return self.resources.slot(Record, "task", task_id)

    async def create(self, task: Task, workflow: str, *, queued: bool = False) -> Record:
        """Asking again with the same id gives the same task."""
        slot, record = self.slot(task.id), Record(task, workflow, queued=queued)
        try:
            asked = jsontext.loads(jsontext.encode(task))
        except (TypeError, ValueError):
            raise ConfigError("A task's payload must be JSON data.") from None
        with suppress(SessionError):
            await slot.save(record)
            return record
        record = await self.require(task.id)
        if (record.workflow, jsontext.loads(jsontext.encode(record.task))) != (workflow, asked):
            raise SessionError("Another task has this id.")
        return record

    async def require(self, task_id: str) -> Record:
        if record := await self.slot(task_id).load():
            return record
        raise NotFound("There is no such task. It needs the same store and secret as before.")

    async def everything(self) -> list[Record]:
        """Newest first."""
        resources = self.resources
        keys = await resources.state.keys(resources.prefix("task"))
        loading = (Slot(resources.state, resources.keys, Record, key).load() for key in keys)
        return sorted(filter(None, await asyncio.gather(*loading)), key=lambda r: -r.started_at)

    async def orders(self, task_id: str) -> Orders:
        return await self._orders(task_id).load() or Orders()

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

        def add(orders: Orders) -> None:
            if orders.rulings.setdefault(question["question_id"], ruling) is not ruling:
                raise SessionError("This question has its ruling.")

        await self._order(task_id, add)
        await precedents.keep(self.resources, question, ruling)
        return record

    async def cancel(self, task_id: str, *, compensate: bool) -> Record:
        if (record := await self.require(task_id)).has_ended:
            raise SessionError("This task has ended.")
        await self._order(
            task_id, lambda o: setattr(o, "cancel", "compensate" if compensate else "plain")
        )
        return record

    async def forget_work(self, task_id: str, sessions: Sequence[tuple[str, str]]) -> None:
        """A task's sessions and rulings go when it ends."""
        slots = (self.resources.slot(object, "session", *names) for names in sessions)
        await asyncio.gather(self._orders(task_id).delete(), *(slot.delete() for slot in slots))

    def _orders(self, task_id: str) -> Slot[Orders]:
        return self.resources.slot(Orders, "orders", task_id)

    async def _order(self, task_id: str, change: Callable[[Orders], None]) -> None:
        slot = self._orders(task_id)
        while True:
            change(orders := await slot.load() or Orders())
            with suppress(SessionError):
                return await slot.save(orders)
