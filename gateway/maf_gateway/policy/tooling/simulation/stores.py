"""Stores for a simulation, in which a call that cannot be judged may or may not have counted."""

from __future__ import annotations

import heapq
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from maf_gateway.errors import Decision
from maf_gateway.stores import Stores
from maf_gateway.stores.fast import UNLIMITED, Cursor, FastState, Page, Quota, Taken
from maf_gateway.stores.ledger import Change, Ledger, Record

EARLIER = "an earlier call that cannot be judged"
_DECISIVE = ("impact/", "claim/", "held/", "closed/")


class Doubts(dict[Decision, str]):
    """The other decisions that the current call might have got, each with its cause.

    Where the audit cannot tell, the call goes on as if it had passed.
    """

    def add(self, cause: str, *decisions: Decision) -> None:
        for decision in decisions:
            self.setdefault(decision, cause)


class MemoryLedger(Ledger):
    """Keeps no records, and knows which entries a call in doubt has changed."""

    def __init__(self, stores: Stores, doubts: Doubts) -> None:
        super().__init__(stores.ledger.backend, stores.keyring)
        self._clock, self._doubts = stores.clock, doubts
        self.entries: dict[str, tuple[bytes, float]] = {}
        self._unsure: dict[str, float] = {}
        self._written: dict[str, float] = {}

    async def commit(self, record: Record | None, changes: Sequence[Change] = ()) -> bool:
        if not all(
            [change.blind or await self.get(change.key) == change.expected for change in changes]
        ):
            return False
        for key, expected, value, expires_at, blind in changes:
            if blind or value is not expected:
                self._written[key] = expires_at or math.inf
                if value is None:
                    self.entries.pop(key, None)
                # An impact total is kept as low as it can be, so that it holds no call wrongly.
                elif not (self._doubts and key.startswith("impact/")):
                    self.entries[key] = value, expires_at or math.inf
        return True

    async def get(self, key: str) -> bytes | None:
        now = self._clock.time()
        if self._unsure.get(key, 0) > now:
            self._doubts.add(EARLIER, "allow", "hold", "deny")
        value, expires_at = self.entries.get(key, (None, 0))
        return value if expires_at > now else None

    async def scan(self, prefix: str, after: str = "") -> AsyncIterator[tuple[str, bytes]]:
        for key in sorted(key for key in self.entries if key.startswith(prefix) and key > after):
            yield key, self.entries[key][0]

    def end_call(self) -> None:
        if self._doubts:
            self._unsure |= {k: end for k, end in self._written.items() if k.startswith(_DECISIVE)}
        self._written.clear()

    def sweep(self) -> None:
        now = self._clock.time()
        self.entries = {key: entry for key, entry in self.entries.items() if entry[1] > now}
        self._unsure = {key: end for key, end in self._unsure.items() if end > now}


class BoundedFastState:
    """`low` has what surely happened, and `high` all that may have. Between them lies doubt."""

    def __init__(self, low: FastState, high: FastState, doubts: Doubts) -> None:
        self._low, self._high, self._doubts = low, high, doubts
        self._unconfirmed: dict[Quota, Any] = {}
        """What the current call took from `low`, and gives back if it ends in doubt."""
        self._slots: list[tuple[float, float, Quota]] = []
        self._ends_at = 0.0

    async def begin_call(self, now: float, ends_at: float) -> None:
        self._ends_at = ends_at
        while self._slots and self._slots[0][0] <= now:
            _, ticket, slot = heapq.heappop(self._slots)
            await self._high.give_back(ticket, [slot])

    def sending(self) -> None:
        """A call that surely got this far keeps its quotas, whatever follows."""
        if not self._doubts:
            self._unconfirmed.clear()

    async def end_call(self) -> None:
        for quota, ticket in self._unconfirmed.items() if self._doubts else ():
            await self._low.give_back(ticket, [quota])
        self._unconfirmed.clear()

    async def take(self, quotas: Sequence[Quota]) -> Taken:
        if (taken := await self._low.take(quotas)).refused is None:
            self._unconfirmed |= dict.fromkeys(quotas, taken.ticket)
            most = await self._high.take([quota._replace(limit=UNLIMITED) for quota in quotas])
            if any(used >= quota.limit for used, quota in zip(most.used, quotas, strict=True)):
                self._doubts.add("a limit that earlier calls may have used up", "deny")
        return taken

    async def give_back(self, ticket: Any, quotas: Sequence[Quota]) -> None:
        # Both stores go by one clock, and so give the same ticket.
        await self._low.give_back(ticket, quotas)
        for quota in quotas:
            self._unconfirmed.pop(quota, None)
            if quota.key.endswith(":slots"):
                # Calls are simulated one by one, but this one may have run beside the next.
                heapq.heappush(self._slots, (self._ends_at, ticket, quota))
            else:
                await self._high.give_back(ticket, [quota])

    async def put(self, key: str, fields: Mapping[str, bytes], seconds: float) -> None:
        for store in (self._high,) if self._doubts else (self._high, self._low):
            await store.put(key, fields, seconds)

    async def get(self, key: str, fields: Sequence[str] | None = None) -> dict[str, bytes]:
        found = await self._high.get(key, fields)
        if found.keys() != (await self._low.get(key, fields)).keys():
            self._doubts.add(EARLIER, "hold")
        return found

    async def add(self, key: str, name: str, value: bytes, most: int, seconds: float) -> int | None:
        return await self._high.add(key, name, value, most, seconds)

    async def added_after(self, key: str, cursor: Cursor, most: int) -> Page:
        return await self._high.added_after(key, cursor, most)

    async def append(self, key: str, data: bytes, keep: int, seconds: float) -> bytes:
        return await self._high.append(key, data, keep, seconds)

    async def drop(self, key: str) -> None:
        for store in (self._low,) if self._doubts else (self._low, self._high):
            await store.drop(key)

    def keys(self, pattern: str) -> AsyncIterator[str]:
        return self._high.keys(pattern)

    async def replace(self, key: str, name: str, fields: Mapping[str, bytes]) -> None:
        for store in (self._low, self._high):
            await store.replace(key, name, fields)

    async def compact(self) -> bool:
        return await self._low.compact() & await self._high.compact()

    async def sweep(self) -> int:
        return await self._low.sweep() + await self._high.sweep()

    async def close(self) -> None:
        """The two stores are closed by whoever opened them."""
