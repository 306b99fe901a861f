"""The impact that a task has had through each tool, so that splitting a change dodges nothing."""

from __future__ import annotations

import asyncio
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from maf_gateway.call import Call
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change

_decode = msgspec.msgpack.Decoder(tuple[float, float]).decode


class ImpactTotal(NamedTuple):
    key: str
    stored: bytes | None
    total: float
    expires_at: float

    def plus(self, impact: float) -> Change:
        value = msgspec.msgpack.encode((max(self.total + impact, 0.0), self.expires_at))
        return Change(self.key, self.stored, value, self.expires_at)


class ImpactTotals:
    def __init__(self, stores: Stores) -> None:
        self._ledger, self._clock = stores.ledger, stores.clock
        self._fingerprints = stores.fingerprints
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def lock(self, call: Call) -> asyncio.Lock:
        return self._locks.setdefault((call.task or call.owner, call.name), asyncio.Lock())

    async def of(self, call: Call) -> ImpactTotal:
        """Calls that name no task count together, for a window that the first of them starts."""
        scope = ("task", call.task.key) if call.task else ("agent", call.owner)
        key = f"impact/{self._fingerprints.of('impact', *scope, call.tool.name)}"
        stored, now = await self._ledger.get(key), self._clock.time()
        total, ends = (
            _decode(stored) if stored else (0, now + call.policy.approvals.impact_window_s)
        )
        return ImpactTotal(key, stored, total, now + call.policy.task.ttl_s if call.task else ends)

    async def give_back(self, call: Call, impact: float) -> None:
        while not await self._ledger.commit(None, [(await self.of(call)).plus(-impact)]):
            pass
