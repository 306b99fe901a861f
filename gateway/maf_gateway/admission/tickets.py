"""Admits requests, and keeps account of what each one holds until its reply has left."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType

from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.scheduler import Scheduler
from maf_gateway.errors import TRY_AGAIN, Code, Refusal, unavailable

FREE_BYTES = 2048
"""A body or a result up to this size is covered by the limit on calls, and never waits."""

_ORCHESTRATORS_CALLS = 256
_SHARE_FOR_DECODING = 5 / 8
# JSON of empty objects takes 24 times its size, and a list of email addresses more when scanned.
_DECODED_BYTES_A_BYTE = 32
_LARGEST_SHARE = 0.7
_MAX_WAITING = 128
_BUFFER_WAIT_S = 3
_DECODING_WAIT_S = 10
_WRITE_WAIT_S = 15


class OutOfMemory(Refusal):
    def __init__(self) -> None:
        reason = "the agent's share of the memory budget is in use"
        super().__init__(Code.ERR765, TRY_AGAIN, reason=reason, retry_after=1)


class CallerLeft(Refusal):
    def __init__(self) -> None:
        super().__init__(Code.ERR765, TRY_AGAIN, reason="the caller has left", retry_after=1)


class Admission:
    """The memory budget has two parts, so that a call that holds a raw result can always go on.

    `buffers` can be held for as long as a tool or a client takes. `decoding` is held while the
    gateway itself works on a result, and its holders wait for no more of either part.
    """

    def __init__(self) -> None:
        self.scheduler = Scheduler()
        self.calls, self.orchestrators_calls = FairPool(0), FairPool(_ORCHESTRATORS_CALLS)
        self.buffers, self.decoding = FairPool(0, max_waiting=_MAX_WAITING), FairPool(0)

    def resize(self, calls: int, memory_bytes: int, *, is_shared: bool) -> None:
        for_decoding = int(memory_bytes * _SHARE_FOR_DECODING)
        self.calls.resize(calls, is_shared=is_shared)
        self.buffers.resize(memory_bytes - for_decoding, is_shared=is_shared)
        self.decoding.resize(for_decoding, is_shared=is_shared)

    @property
    def memory_in_use(self) -> int:
        return self.buffers.used + self.decoding.used


class Ticket:
    """One request's account. The calls that the gateway makes in its course share it."""

    __slots__ = (
        "_admission", "_buffered", "_calls", "_decoding", "_waiting", "cancels_by_leaving",
        "has_left", "is_admitted", "is_cancelled", "on_cancel", "owner", "scheduler",
    )  # fmt: skip

    def __init__(
        self,
        owner: str = "",
        scheduler: Scheduler | None = None,
        calls: FairPool | None = None,
        admission: Admission | None = None,
    ) -> None:
        """Without `admission`, as for an operator or a background job, no memory is counted."""
        self.owner, self.scheduler, self._admission = owner, scheduler, admission
        self.is_admitted = calls is None or calls.try_take(owner)
        self._calls = calls if self.is_admitted else None
        self._buffered = self._decoding = 0
        self._waiting: asyncio.Task[object] | None = None
        self.has_left = self.is_cancelled = self.cancels_by_leaving = False
        self.on_cancel: Callable[[], None] | None = None

    def require_admitted(self) -> None:
        if not self.is_admitted:
            raise unavailable("overloaded")

    async def reserve(self, size: int, *, seconds: float = _BUFFER_WAIT_S) -> None:
        """Reserves memory for buffers, waiting up to `seconds` for it."""
        self.require_admitted()
        if self._admission is None:
            return
        pool = self._admission.buffers
        # A request within the size limits must fit into an idle gateway, whatever the budget.
        if (size := min(size, int(pool.capacity * _LARGEST_SHARE) - self._buffered)) > 0:
            if not await pool.take(self.owner, size, seconds):
                raise OutOfMemory
            self._buffered += size

    async def reserve_for_result(self, size: int, *, has_effect: bool) -> None:
        """A result is held as it came, as it is stored for a replay, and masked."""
        await self.reserve(3 * size, seconds=_WRITE_WAIT_S if has_effect else _BUFFER_WAIT_S)

    async def reserve_to_decode(self, size: int, *, has_effect: bool) -> None:
        """A write's result cannot be fetched again, so it waits for as long as it takes."""
        if size <= FREE_BYTES or self._admission is None:
            return
        pool = self._admission.decoding
        size = min(size * _DECODED_BYTES_A_BYTE, int(pool.capacity * _LARGEST_SHARE))
        if size > self._decoding:
            self.release_decoding()
            if not await pool.take(self.owner, size, None if has_effect else _DECODING_WAIT_S):
                raise OutOfMemory
            self._decoding = size

    def release_decoding(self) -> None:
        if self._decoding and self._admission:
            size, self._decoding = self._decoding, 0
            self._admission.decoding.give_back(self.owner, size)

    def hold_only(self, size: int) -> None:
        """Counts `size` bytes, which exist already, in place of all earlier buffers."""
        if self._admission:
            if size:
                self._admission.buffers.overdraw(self.owner, size)
            earlier, self._buffered = self._buffered, size
            if earlier:
                self._admission.buffers.give_back(self.owner, earlier)

    def close(self) -> None:
        if self._buffered or self._decoding:
            self.release_decoding()
            self.hold_only(0)
        if self._calls:
            self._calls.give_back(self.owner)
        # A task that the request started may outlive it, and must then reserve nothing.
        self._admission = self._calls = None

    def detach(self) -> Ticket:
        """Moves what this request holds to a ticket that may outlast it."""
        other = Ticket(self.owner, self.scheduler, None, self._admission)
        other.is_admitted, other._calls, other._buffered = (
            self.is_admitted,
            self._calls,
            self._buffered,
        )
        self._calls, self._buffered = None, 0
        return other

    def leave(self) -> None:
        had_left, self.has_left = self.has_left, True
        if self._waiting and not had_left:
            self._waiting.cancel()
        if self.cancels_by_leaving and not self.is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        """Unlike leaving, this asks an upstream that can stop a write to do so."""
        self.is_cancelled = True
        self.leave()
        if self.on_cancel:
            self.on_cancel()

    def interruptible(self) -> _Interruptible:
        """Within this block, the call ends with a refusal as soon as its caller leaves."""
        self.require_admitted()
        if self.has_left:
            raise CallerLeft
        return _Interruptible(self, asyncio.current_task() if self._admission else None)

    def interrupted_here(self) -> _Interruptible:
        """Makes an enclosing block's interruption surface at the end of this block."""
        return _Interruptible(self, self._waiting)

    def uninterrupted(self) -> _Interruptible:
        """For work in a thread, which would go on after the call had freed its memory."""
        is_own = self._waiting is asyncio.current_task()
        return _Interruptible(self, None if is_own else self._waiting)


class _Interruptible:
    __slots__ = ("_outer", "_task", "_ticket")

    def __init__(self, ticket: Ticket, task: asyncio.Task[object] | None) -> None:
        self._ticket, self._task = ticket, task

    def __enter__(self) -> None:
        self._outer, self._ticket._waiting = self._ticket._waiting, self._task

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        ticket, task = self._ticket, self._task
        if task is not self._outer:
            ticket._waiting = self._outer
        if kind is asyncio.CancelledError and task and ticket.has_left and not task.uncancel():
            raise CallerLeft from None


_UNCOUNTED = Ticket()
_current = ContextVar("ticket", default=_UNCOUNTED)
current_ticket, use_ticket = _current.get, _current.set


async def pause(seconds: float) -> None:
    """Sleeps, unless the caller leaves meanwhile."""
    with current_ticket().interruptible():
        await asyncio.sleep(seconds)
