"""A worker takes tasks from the queue and runs each until it ends or waits for a person."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from maf.agent.runtime import Resources
from maf.agent.step import Step
from maf.contracts import Failure, Status
from maf.errors import MafError, NotFound, SessionError, StoreError
from maf.service.queues import Delivery, Queue
from maf.workflows.running import driver_for
from maf.workflows.tasks.driver import MAX_FAILED_ATTEMPTS
from maf.workflows.tasks.job import LEASE_S
from maf.workflows.tasks.registry import Registry

DRAIN_S = 25

_IDLE_S = 0.05
_RETRY_S = 1

_log = logging.getLogger("maf")


class Worker:
    def __init__(
        self,
        resources: Resources,
        queue: Queue,
        workflows: Mapping[str, Step],
        concurrency: int,
        model_calls_per_s: float | None,
    ) -> None:
        throttle = self._throttle if model_calls_per_s else None
        self._drivers = {
            name: driver_for(step, resources, throttle) for name, step in workflows.items()
        }
        self._registry = Registry(resources)
        self._queue = queue
        self._concurrency = concurrency
        self._gap_s = 1 / (model_calls_per_s or 1)
        self._next_call_at = 0.0
        self._running: dict[asyncio.Task[None], Delivery] = {}

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set, then drain.

        Tasks still running after DRAIN_S are left for another worker.
        """
        extended_at, deadline = time.monotonic(), None
        try:
            while not stop.is_set() or self._running:
                if stop.is_set() and time.monotonic() > (
                    deadline := deadline or time.monotonic() + DRAIN_S
                ):
                    return
                try:
                    if time.monotonic() - extended_at > LEASE_S / 4:
                        await self._queue.extend(list(self._running.values()))
                        extended_at = time.monotonic()
                    if not stop.is_set():
                        await self._take()
                except StoreError as error:
                    _log.warning("%s", error)
                    await asyncio.sleep(_RETRY_S)
                await asyncio.sleep(_IDLE_S)
        finally:
            for task in list(self._running):
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    async def _take(self) -> None:
        room = self._concurrency - len(self._running)
        for delivery in await self._queue.take(room) if room > 0 else ():
            self._running[task := asyncio.create_task(self._handle(delivery))] = delivery
            task.add_done_callback(self._running.pop)

    async def _handle(self, delivery: Delivery) -> None:
        # If the store fails here, the delivery is not acknowledged and is delivered again.
        with suppress(StoreError):
            if (retry_s := await self._work(delivery)) is not None:
                await self._queue.put(delivery.task_id, delivery.priority, retry_s)
            await self._queue.ack(delivery)

    async def _work(self, delivery: Delivery) -> float | None:
        """Run the task, and return the seconds until it is due again, or None if it is finished."""
        try:
            workflow = (await self._registry.require(delivery.task_id)).workflow
            if workflow not in self._drivers:
                return await self._requeue_unknown_workflow(delivery)
            record = await self._drivers[workflow].drive(delivery.task_id)
        except NotFound:
            await self._queue.dead_letter(delivery, "it is not in the store")
            return None
        except SessionError:
            return _RETRY_S
        except Exception as error:
            # Only the kernel's own error messages are known to contain no user data.
            cause = error if isinstance(error, MafError) else type(error).__name__
            _log.error("Task %s was interrupted: %s", delivery.task_id, cause)
            return _RETRY_S
        if record.failure and record.failure.code == "DEAD_LETTER":
            await self._queue.dead_letter(delivery, record.failure.message)
        return None if record.has_ended else record.poll_delay_s

    async def _requeue_unknown_workflow(self, delivery: Delivery) -> float | None:
        """Requeue a few times, because during a rollout another worker may know the workflow."""
        stored = self._registry.stored(delivery.task_id)
        if (record := await stored.load()) is None or record.has_ended:
            return None
        if record.lease_until <= time.time():
            record.failed_attempts += 1
            if record.failed_attempts > MAX_FAILED_ATTEMPTS:
                record.failure = Failure("DEAD_LETTER", f"No worker knows '{record.workflow}'.")
                record.transition_to(Status.FAILED)
                await self._queue.dead_letter(delivery, record.failure.message)
            await stored.save(record)
        return None if record.has_ended else LEASE_S

    async def _throttle(self) -> None:
        now = time.monotonic()
        turn = max(self._next_call_at, now)
        self._next_call_at = turn + self._gap_s
        await asyncio.sleep(turn - now)
