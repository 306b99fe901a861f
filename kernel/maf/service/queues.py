"""The task queue. It holds task ids, and delivers each at least once."""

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
        """Schedule a task. If it is already scheduled, the earlier of the two times applies."""

    async def take(self, limit: int) -> list[Delivery]: ...

    async def extend(self, deliveries: Sequence[Delivery]) -> None:
        """Renew these deliveries, so that they are not redelivered to another worker."""

    async def ack(self, delivery: Delivery) -> None: ...

    async def dead_letter(self, delivery: Delivery, cause: str) -> None: ...


class LocalQueue:
    """An in-process queue. It is rebuilt from the task store at startup."""

    def __init__(self) -> None:
        self._due: dict[Delivery, float] = {}

    async def put(self, task_id: str, priority: Priority, delay_s: float = 0) -> None:
        due, delivery = time.monotonic() + delay_s, Delivery(task_id, priority)
        self._due[delivery] = min(due, self._due.get(delivery, due))

    async def take(self, limit: int) -> list[Delivery]:
        now = time.monotonic()
        ready = [delivery for delivery, due in self._due.items() if due <= now]
        taken = sorted(ready, key=lambda d: (PRIORITIES.index(d.priority), self._due[d]))[:limit]
        for delivery in taken:
            del self._due[delivery]
        return taken

    async def extend(self, deliveries: Sequence[Delivery]) -> None:
        pass

    async def ack(self, delivery: Delivery) -> None:
        pass

    async def dead_letter(self, delivery: Delivery, cause: str) -> None:
        """Do nothing, because the task's record already has the DEAD_LETTER failure."""


async def open_queue(resources: Resources) -> Queue:
    # Fail at startup, not at the first task, if the store is unreachable or has a newer format.
    await resources.state.get(resources.prefix("task"))
    if not isinstance(resources.state, SqliteState):
        from maf.service.redis_queue import RedisQueue

        return RedisQueue(resources)
    queue = LocalQueue()
    for record in reversed(await Registry(resources).list_all()):
        if record.queued and not record.has_ended:
            await queue.put(record.task.id, record.task.priority)
    return queue
