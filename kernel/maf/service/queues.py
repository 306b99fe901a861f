"""The queue holds task ids, and delivers each at least once."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from maf.agent.runtime import Resources
from maf.stores.state import SqliteState
from maf.workflows.tasks.record import PRIORITIES, Priority
from maf.workflows.tasks.registry import Registry


class Delivery(NamedTuple):
    task_id: str
    priority: Priority
    receipt: str = ""


class Queue(Protocol):
    async def put(self, task_id: str, priority: Priority, delay_s: float = 0) -> None:
        """A task that is already scheduled keeps the earlier of its two times."""

    async def take(self, most: int) -> list[Delivery]: ...

    async def keep(self, deliveries: Sequence[Delivery]) -> None:
        """Say that these are still being worked on."""

    async def done(self, delivery: Delivery) -> None: ...

    async def bury(self, delivery: Delivery, cause: str) -> None: ...


class LocalQueue:
    """For one process. The store has every task, so the queue is made again from it at start."""

    def __init__(self) -> None:
        self._due: dict[Delivery, float] = {}

    async def put(self, task_id: str, priority: Priority, delay_s: float = 0) -> None:
        due, delivery = time.monotonic() + delay_s, Delivery(task_id, priority)
        self._due[delivery] = min(due, self._due.get(delivery, due))

    async def take(self, most: int) -> list[Delivery]:
        now = time.monotonic()
        ready = [delivery for delivery, due in self._due.items() if due <= now]
        taken = sorted(ready, key=lambda d: (PRIORITIES.index(d.priority), self._due[d]))[:most]
        for delivery in taken:
            del self._due[delivery]
        return taken

    async def keep(self, deliveries: Sequence[Delivery]) -> None:
        pass

    async def done(self, delivery: Delivery) -> None:
        pass

    async def bury(self, delivery: Delivery, cause: str) -> None:
        """The task's own record says DEAD_LETTER."""


async def open_queue(resources: Resources) -> Queue:
    # A store that is out of reach, or in a newer format, fails here and not with the first task.
    await resources.state.get(resources.prefix("task"))
    if not isinstance(resources.state, SqliteState):
        from maf.service.redis_queue import RedisQueue

        return RedisQueue(resources)
    queue = LocalQueue()
    for record in reversed(await Registry(resources).everything()):
        if record.queued and not record.has_ended:
            await queue.put(record.task.id, record.task.priority)
    return queue
