"""Shares the CPU: requests start in turn, and long work leaves the event loop or yields it."""

from __future__ import annotations

import asyncio
import gc
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

_T = TypeVar("_T")

_CONTENDED_S = 2
# Each pair is for an owner that has the gateway to itself, and for one that does not.
_STARTS_AN_ITERATION = (256, 1)
_INLINE_BYTES = (32 * 1024, 4 * 1024)

_LONG_JOB_BYTES = 256 * 1024
_THREADS = 8
_SLICE_S = 0.0005
_SHORTEST_SLEEP_S = 0.001
_UPLOAD_BYTES_A_SECOND = 32 * 2**20
# The event loop needs the GIL dozens of times for one call, and waits this long each time.
_BUSY_SWITCH_INTERVAL_S = 0.00005
_LONGEST_WITHOUT_COLLECTION_S = 30
_NEVER = 2**30


class Scheduler:
    def __init__(self) -> None:
        self.inline_bytes = _INLINE_BYTES[0]
        """Work on fewer bytes stays on the event loop, since a hop to a thread would cost more."""
        self.is_contended = False
        self._starts = _STARTS_AN_ITERATION[0]
        self._last_owner: str | None = None
        self._last_arrival = self._contended_until = 0.0
        self._started: dict[str, int] = {}
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._lanes: defaultdict[tuple[str, bool], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._uploads: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._paid_until: defaultdict[str, float] = defaultdict(float)
        self._threads = ThreadPoolExecutor(_THREADS, "work")

    def arrive(self, owner: str) -> asyncio.Future[None] | None:
        """Notes a new request, and returns its turn."""
        now = time.monotonic()
        if owner != self._last_owner and (self._waiting or now < self._last_arrival + _CONTENDED_S):
            self._contended_until = now + _CONTENDED_S
        self._last_owner, self._last_arrival = owner, now
        if (is_contended := now < self._contended_until) != self.is_contended:
            self.is_contended = is_contended
            self._starts = _STARTS_AN_ITERATION[is_contended]
            self.inline_bytes = _INLINE_BYTES[is_contended]
            _busy_threads.set_contended(is_contended)
        return self.turn(owner)

    def turn(self, owner: str) -> asyncio.Future[None] | None:
        """Returns what the next stretch of work must wait for, if its owner has had its turn.

        A call takes several iterations of the event loop, so a flood must not make them long.
        """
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

    def has_others_than(self, owner: str) -> bool:
        """Whether another owner has sent a request lately."""
        is_recent = time.monotonic() < self._last_arrival + _CONTENDED_S
        return is_recent and (self.is_contended or owner != self._last_owner)

    def count_upload(self, owner: str, size: int) -> None:
        if self.is_contended:
            since = max(self._paid_until[owner], time.monotonic())
            self._paid_until[owner] = since + size / _UPLOAD_BYTES_A_SECOND

    async def pace_upload(self, owner: str) -> None:
        """Reading a large body takes the event loop's time, even if it is only discarded."""
        async with self._uploads[owner]:
            await asyncio.sleep(max(self._paid_until[owner] - time.monotonic(), _SHORTEST_SLEEP_S))

    async def in_thread(self, owner: str, size: int, work: Callable[[], _T]) -> _T:
        """An owner runs one long job and one short one at a time, so others wait for neither."""
        async with self._lanes[owner, size >= _LONG_JOB_BYTES]:
            with _busy_threads.counting():
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, copy_context().run, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False)


class _BusyThreads:
    """While a thread computes, Python switches threads sooner and puts off full collections.

    A full collection would walk the thread's large value with the GIL held.
    """

    def __init__(self) -> None:
        self._count, self._usual_s, self._thresholds = (
            0,
            sys.getswitchinterval(),
            gc.get_threshold(),
        )
        self._put_off_until, self._idle_s = 0.0, self._usual_s

    def set_contended(self, is_contended: bool) -> None:
        """One owner's flood must not keep the ledger's thread from another owner's record."""
        self._idle_s = _BUSY_SWITCH_INTERVAL_S if is_contended else self._usual_s
        if not self._count:
            sys.setswitchinterval(self._idle_s)

    @contextmanager
    def counting(self) -> Iterator[None]:
        now = time.monotonic()
        if not self._count:
            sys.setswitchinterval(_BUSY_SWITCH_INTERVAL_S)
            gc.set_threshold(*self._thresholds[:2], _NEVER)
            self._put_off_until = now + _LONGEST_WITHOUT_COLLECTION_S
        elif now > self._put_off_until:
            self._put_off_until = now + _LONGEST_WITHOUT_COLLECTION_S
            gc.collect()
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
            if not self._count:
                sys.setswitchinterval(self._idle_s)
                gc.set_threshold(*self._thresholds)


_busy_threads = _BusyThreads()
thread_at_work = _busy_threads.counting


class TimeSlice:
    """Lets other calls run during a long loop, whose steps may never have to wait."""

    def __init__(self, scheduler: Scheduler | None, owner: str) -> None:
        self._scheduler, self._owner = scheduler, owner
        self._ends = time.monotonic() + _SLICE_S

    async def yield_if_over(self) -> None:
        if time.monotonic() >= self._ends:
            # An event loop that never sleeps keeps the GIL from the ledger's thread.
            shares = self._scheduler and self._scheduler.has_others_than(self._owner)
            await asyncio.sleep(_SHORTEST_SLEEP_S if shares else 0)
            self._ends = time.monotonic() + _SLICE_S
