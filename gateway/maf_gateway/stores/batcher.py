"""Group commit: whatever arrives during one trip to a store goes in the next."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from maf_gateway.errors import Unavailable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MAX_BATCH = 128
MAX_BATCH_BYTES = 4 * 2**20
MAX_WAITING = 8192
MAX_WAITING_BYTES = 256 * 2**20


class Batcher(Generic[_Item, _Result]):
    def __init__(
        self, store: str, send: Callable[[list[_Item]], Awaitable[Sequence[_Result]]]
    ) -> None:
        self._store = store
        self._send = send
        self._waiting: deque[tuple[_Item, int, asyncio.Future[_Result]]] = deque()
        self._waiting_bytes = 0
        self._sender: asyncio.Task[None] | None = None

    def submit(self, item: _Item, size: int = 0) -> asyncio.Future[_Result]:
        if len(self._waiting) >= MAX_WAITING or self._waiting_bytes > MAX_WAITING_BYTES:
            raise Unavailable(f"the queue for {self._store} is full")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[_Result] = loop.create_future()
        self._waiting.append((item, size, future))
        self._waiting_bytes += size
        if self._sender is None:
            self._sender = loop.create_task(self._send_all())
        return future

    async def drain(self) -> None:
        if self._sender:
            await asyncio.shield(self._sender)

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                await self._send_batch()
        finally:
            self._sender = None

    async def _send_batch(self) -> None:
        items, futures = self._next_batch()
        try:
            results = await self._send(items)
        except Exception as error:
            # Those behind would meet the same store; failing them now keeps a refusal quick.
            while self._waiting:
                futures += self._next_batch()[1]
            cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
            for future in futures:
                if not future.done():
                    future.set_exception(Unavailable(cause))
        else:
            for future, result in zip(futures, results, strict=True):
                if not future.done():
                    future.set_result(result)

    def _next_batch(self) -> tuple[list[_Item], list[asyncio.Future[_Result]]]:
        items: list[_Item] = []
        futures = []
        total = 0
        while self._waiting and len(items) < MAX_BATCH and total < MAX_BATCH_BYTES:
            item, size, future = self._waiting.popleft()
            items.append(item)
            futures.append(future)
            total += size
        self._waiting_bytes -= total
        return items, futures
