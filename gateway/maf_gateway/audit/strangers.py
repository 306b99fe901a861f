"""Records requests that have no valid token at a bounded rate, since anyone can send them."""

from __future__ import annotations

from collections import Counter

from maf_gateway.audit.record import own_action
from maf_gateway.errors import Code
from maf_gateway.policy.model import Policy
from maf_gateway.stores import Stores

WINDOW_S = 60
RECORDS_A_WINDOW = 10


class Strangers:
    """Each API has a count of its own, so that a flood of calls hides no failed sign-in."""

    def __init__(self, stores: Stores) -> None:
        self._ledger, self._clock = stores.ledger, stores.clock
        self._recorded, self._counted = Counter[str](), Counter[str]()
        self._window_ends = self._clock.monotonic() + WINDOW_S

    def gets_record(self, api: str) -> bool:
        has_room = self._recorded[api] < RECORDS_A_WINDOW
        (self._recorded if has_room else self._counted)[api] += 1
        return has_room

    async def record_counts(self, policy: Policy, *, at_once: bool = False) -> None:
        if not at_once and self._clock.monotonic() < self._window_ends:
            return
        self._window_ends = self._clock.monotonic() + WINDOW_S
        self._recorded.clear()
        for api, count in list((+self._counted).items()):
            record = own_action(policy.version, "count_refusals", count=count)
            record.door, record.decision, record.code = api, "deny", Code.ERR701.name
            await self._ledger.commit(record.stored())
            self._counted[api] -= count
