"""Group commit: whatever arrives during one trip to a store goes in the next."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Generic, TypeVar

from maf_gateway.errors import Rejected, Unavailable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MAX_BATCH = 128
MAX_BATCH_BYTES = 2**20
LARGE_BYTES = 256 * 1024
MAX_WAITING = 8192
MAX_WAITING_BYTES = 256 * 2**20

_GATHER_ROUNDS = 4
# A tool's answer takes about this many iterations of the event loop to become a record.
_ITERATIONS_A_ROUND = 3


class Batcher(Generic[_Item, _Result]):
    """A large item travels alone, between batches of the others, and its failure is its own."""

    def __init__(
        self, store: str, send: Callable[[list[_Item]], Awaitable[Sequence[_Result]]]
    ) -> None:
        self._store, self._may_gather = store, True
        self._send = send
        self._waiting: deque[tuple[_Item, int, asyncio.Future[_Result]]] = deque()
        self._large: deque[tuple[_Item, int, asyncio.Future[_Result]]] = deque()
        self._large_bytes = 0
        self._sender: asyncio.Task[None] | None = None

    def submit(
        self, item: _Item, size: int = 0, *, may_wait: bool = False
    ) -> asyncio.Future[_Result]:
        self._may_gather &= may_wait
        is_large = size > LARGE_BYTES
        if self._large_bytes > MAX_WAITING_BYTES if is_large else len(self._waiting) >= MAX_WAITING:
            raise Unavailable(f"the queue for {self._store} is full")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[_Result] = loop.create_future()
        (self._large if is_large else self._waiting).append((item, size, future))
        self._large_bytes += size * is_large
        if self._sender is None:
            # The task outlives the request that starts it, and must not act in its name.
            self._sender = loop.create_task(self._send_all(), context=Context())
        return future

    async def drain(self) -> None:
        if self._sender:
            await asyncio.shield(self._sender)

    async def _send_all(self) -> None:
        try:
            while self._waiting or self._large:
                await self._gather()
                if self._waiting and (cause := await self._send_batch(*self._next_batch())):
                    # Those behind would meet the same store; failing them now is quicker.
                    _fail([future for _, _, future in (*self._waiting, *self._large)], cause)
                    self._waiting.clear()
                    self._large.clear()
                    self._large_bytes = 0
                if self._large:
                    item, size, future = self._large.popleft()
                    self._large_bytes -= size
                    await self._send_batch([item], [future])
        finally:
            self._sender = None

    async def _gather(self) -> None:
        """Lets calls that are about to finish join the batch. An idle gateway waits for none."""
        count = 0
        for _ in range(_GATHER_ROUNDS):
            if not (self._may_gather and count < len(self._waiting) < MAX_BATCH):
                break
            count = len(self._waiting)
            for _ in range(_ITERATIONS_A_ROUND):
                await asyncio.sleep(0)
        self._may_gather = True

    async def _send_batch(
        self, items: list[_Item], futures: list[asyncio.Future[_Result]]
    ) -> str | None:
        """Returns the cause if the store has failed."""
        try:
            results = await self._send(items)
        except Rejected as error:
            if (half := len(items) // 2) == 0:
                _fail(futures, str(error))
                return None
            # Nothing was written, so the halves can be sent until the culprit is alone.
            if cause := await self._send_batch(items[:half], futures[:half]):
                _fail(futures, cause)
                return cause
            return await self._send_batch(items[half:], futures[half:])
        except Exception as error:
            cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
            _fail(futures, cause)
            return cause
        for future, result in zip(futures, results, strict=True):
            if not future.done():
                future.set_result(result)
        return None

    def _next_batch(self) -> tuple[list[_Item], list[asyncio.Future[_Result]]]:
        items: list[_Item] = []
        futures = []
        total = 0
        while self._waiting and len(items) < MAX_BATCH and total < MAX_BATCH_BYTES:
            item, size, future = self._waiting.popleft()
            items.append(item)
            futures.append(future)
            total += size
        return items, futures


def _fail(futures: Sequence[asyncio.Future[_Result]], cause: str) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(Unavailable(cause))
