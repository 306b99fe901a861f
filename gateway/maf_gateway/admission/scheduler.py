"""Shares the CPU: requests start in turn, and long work leaves the event loop or yields it."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")

_CONTENDED_S = 2
# Each pair is for an owner that has the gateway to itself, and for one that does not.
_STARTS_AN_ITERATION = (256, 1)
_INLINE_BYTES = (32 * 1024, 4 * 1024)

_LONG_JOB_BYTES = 256 * 1024
_THREADS = 8
_SLICE_S = 0.0002
# The event loop needs the GIL dozens of times for one call, and waits this long each time.
_BUSY_SWITCH_INTERVAL_S = 0.00005


class Scheduler:
    def __init__(self) -> None:
        self.inline_bytes = _INLINE_BYTES[0]
        """Work on fewer bytes stays on the event loop, since a hop to a thread would cost more."""
        self._starts = _STARTS_AN_ITERATION[0]
        self._last_owner: str | None = None
        self._last_arrival = self._contended_until = 0.0
        self._started: dict[str, int] = {}
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._lanes: defaultdict[tuple[str, bool], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._threads = ThreadPoolExecutor(_THREADS, "work")

    def arrive(self, owner: str) -> asyncio.Future[None] | None:
        """Returns what the request must wait for, if its owner has had its turn.

        A call takes several iterations of the event loop, so a flood must not make them long.
        """
        now = time.monotonic()
        if owner != self._last_owner and (self._waiting or now < self._last_arrival + _CONTENDED_S):
            self._contended_until = now + _CONTENDED_S
        self._last_owner, self._last_arrival = owner, now
        is_contended = now < self._contended_until
        self._starts = _STARTS_AN_ITERATION[is_contended]
        self.inline_bytes = _INLINE_BYTES[is_contended]
        if not self._started:
            asyncio.get_running_loop().call_soon(self._next_iteration)
        if (started := self._started.get(owner, 0)) < self._starts and owner not in self._waiting:
            self._started[owner] = started + 1
            return None
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(turn)
        return turn

    def _next_iteration(self) -> None:
        self._started = {}
        for owner, queue in list(self._waiting.items()):
            self._started[owner] = count = min(self._starts, len(queue))
            for _ in range(count):
                if not (turn := queue.popleft()).done():
                    turn.set_result(None)
            if not queue:
                del self._waiting[owner]
        if self._started:
            asyncio.get_running_loop().call_soon(self._next_iteration)

    async def in_thread(self, owner: str, size: int, work: Callable[[], _T]) -> _T:
        """An owner runs one long job and one short one at a time, so others wait for neither."""
        async with self._lanes[owner, size >= _LONG_JOB_BYTES]:
            with _busy_threads.counting():
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False)


class _BusyThreads:
    """Makes Python switch threads sooner while one computes. At other times that costs CPU."""

    def __init__(self) -> None:
        self._count, self._usual_s = 0, sys.getswitchinterval()

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._count += 1
        sys.setswitchinterval(_BUSY_SWITCH_INTERVAL_S)
        try:
            yield
        finally:
            self._count -= 1
            if not self._count:
                sys.setswitchinterval(self._usual_s)


_busy_threads = _BusyThreads()
thread_at_work = _busy_threads.counting


class TimeSlice:
    """Lets other calls run during a long loop, whose steps may never have to wait."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _SLICE_S

    async def yield_if_over(self) -> None:
        if time.monotonic() >= self._ends:
            await asyncio.sleep(0)
            self._ends = time.monotonic() + _SLICE_S
