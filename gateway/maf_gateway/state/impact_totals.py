"""The impact that a task has had through each tool, so that splitting a change dodges nothing."""

from __future__ import annotations

import time
from typing import NamedTuple

import msgspec

from maf_gateway.call import Call
from maf_gateway.keys import Fingerprints
from maf_gateway.stores.ledger import Change, Ledger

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
    def __init__(self, ledger: Ledger, fingerprints: Fingerprints) -> None:
        self._ledger = ledger
        self._fingerprints = fingerprints

    async def of(self, call: Call) -> ImpactTotal:
        """Calls that name no task count together, for a window that the first of them starts."""
        scope = ("task", call.task.key) if call.task else ("agent", call.agent.name)
        key = f"impact/{self._fingerprints.of('impact', *scope, call.tool.name)}"
        stored, now = await self._ledger.get(key), time.time()
        total, ends = (
            _decode(stored) if stored else (0, now + call.policy.approvals.impact_window_s)
        )
        return ImpactTotal(key, stored, total, now + call.policy.task.ttl_s if call.task else ends)

    async def give_back(self, call: Call, impact: float) -> None:
        while not await self._ledger.commit(None, [(await self.of(call)).plus(-impact)]):
            pass
