"""A limited resource that agents share fairly."""

from __future__ import annotations

import asyncio
from collections import deque

# This is the dynamic threshold of shared-buffer switches (Choudhury and Hahne). One owner can
# reach three quarters of a pool, n greedy owners end with equal shares, and 1/(3n+1) stays free.
_TIMES_WHAT_IS_FREE = 3

_Waiter = tuple[int, asyncio.Future[None]]


class FairPool:
    """An owner that holds nothing may take whatever is free. Any other must leave some."""

    def __init__(self, capacity: int, *, max_waiting: int | None = None) -> None:
        """`max_waiting` is for each owner."""
        self.capacity, self.used, self.is_shared = capacity, 0, True
        self._max_waiting = max_waiting
        self._held: dict[str, int] = {}
        self._waiting: dict[str, deque[_Waiter]] = {}

    def resize(self, capacity: int, *, is_shared: bool) -> None:
        """A pool that is not shared keeps nothing back for other owners."""
        self.capacity, self.is_shared = capacity, is_shared
        self._wake()

    def try_take(self, owner: str, amount: int = 1) -> bool:
        held, left = self._held.get(owner, 0), self.capacity - self.used - amount
        if left < 0 or (
            held
            and self.is_shared
            and (not left or held + amount > _TIMES_WHAT_IS_FREE * (left + 1))
        ):
            return False
        self._held[owner] = held + amount
        self.used += amount
        return True

    async def take(self, owner: str, amount: int, seconds: float | None) -> bool:
        """Waits up to `seconds` for room. An owner's waiters are served in order."""
        if self.try_take(owner, amount):
            return True
        if self._max_waiting is not None and len(self._waiting.get(owner, ())) >= self._max_waiting:
            return False
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append((amount, granted))
        try:
            await asyncio.wait([granted], timeout=seconds)
        except asyncio.CancelledError:
            if granted.done():
                self.give_back(owner, amount)
            raise
        finally:
            if not granted.done():
                self._waiting[owner].remove((amount, granted))
                self._wake()
        return granted.done()

    def overdraw(self, owner: str, amount: int) -> None:
        """Counts what is in use already, whether it fits or not."""
        self._held[owner] = self._held.get(owner, 0) + amount
        self.used += amount

    def give_back(self, owner: str, amount: int = 1) -> None:
        self.used -= amount
        if held := self._held[owner] - amount:
            self._held[owner] = held
        else:
            del self._held[owner]
        if self._waiting:
            self._wake()

    def _wake(self) -> None:
        for owner in sorted(self._waiting, key=lambda name: self._held.get(name, 0)):
            queue = self._waiting[owner]
            while queue and self.try_take(owner, queue[0][0]):
                queue.popleft()[1].set_result(None)
            if not queue:
                del self._waiting[owner]
