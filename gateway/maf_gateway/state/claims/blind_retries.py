"""Tells a blind retry from a deliberate repeat, for a write that has no Idempotency-Key."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway.call import Call
from maf_gateway.claim import KEY_KEPT_S, Claim, ClaimAttempt, Delivery
from maf_gateway.state.claims.interruptions import Interruptions
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change

_decode = msgspec.msgpack.Decoder(Delivery).decode


class BlindRetries:
    def __init__(self, stores: Stores, interruptions: Interruptions) -> None:
        self._ledger, self._clock, self._of = stores.ledger, stores.clock, stores.fingerprints.of
        self._interruptions = interruptions

    async def is_retry(self, call: Call, attempt: ClaimAttempt, claim: Claim) -> bool:
        """`claim` has ended, and is that of the same write in the same task."""
        if attempt.latest_key is None:
            return False
        replayed = await self._ledger.get(_replayed_key(claim.call_id))
        delivery = _decode(replayed) if replayed else claim.delivery
        latest = await self._ledger.get(attempt.latest_key)
        if delivery is None:
            if attempt.is_shared or (claim.answer and claim.answer.resolved):
                return True
            # Release 0.1.0 kept one latest call for all tasks, and let the claim's expiry end it.
            key = f"latest/{self._of('latest', call.agent.name, call.name)}"
            return latest is None and claim.latest == await self._ledger.get(key)
        if delivery.state == "lost":
            return True
        if latest != delivery.latest and await self._was_final(attempt, claim, delivery):
            return False
        return (
            attempt.arrived < delivery.window_end
            or attempt.arrived < await self._interruptions.window_end(call, delivery)
        )

    async def delivery(self, attempt: ClaimAttempt) -> Delivery:
        latest = await self._ledger.get(attempt.latest_key) if attempt.latest_key else None
        now, replica = self._clock.time(), self._ledger.replica
        return Delivery(attempt.delivered, now, replica, latest, attempt.retry_after)

    def claiming(self, attempt: ClaimAttempt) -> list[Change]:
        if attempt.latest_key is None:
            return []
        return [self._put(attempt.latest_key, attempt.call_id.encode())]

    def settling(self, attempt: ClaimAttempt, delivery: Delivery) -> list[Change]:
        """Notes writes that overlap outside any task, which shows that several workers write."""
        if attempt.task or delivery.latest == attempt.call_id.encode():
            return []
        return [self._put(_overlap_key(attempt), repr(delivery.time).encode())]

    def replaying(self, first_call: str, delivery: Delivery) -> Change:
        return self._put(_replayed_key(first_call), msgspec.msgpack.encode(delivery))

    def losing(self, first_call: str, delivery: Delivery) -> Change:
        return self.replaying(first_call, replace(delivery, state="lost"))

    def giving_up(self, attempt: ClaimAttempt, first_call: str) -> Change:
        """A duplicate got ERR733, and so will come again whatever the first call is told."""
        return self._put(self._asked_key(attempt, first_call), b"1")

    async def _was_final(self, attempt: ClaimAttempt, claim: Claim, delivery: Delivery) -> bool:
        """Only if the caller had its outcome does another write show that it has moved on."""
        if delivery.state != "final" or await self._interruptions.died_during(delivery):
            return False
        asked = self._asked_key(attempt, claim.call_id)
        if delivery is claim.delivery and await self._ledger.get(asked):
            return False
        overlap = None if attempt.task else await self._ledger.get(_overlap_key(attempt))
        return overlap is None or float(overlap) < claim.started

    def _asked_key(self, attempt: ClaimAttempt, first_call: str) -> str:
        return f"asked/{self._of('asked', first_call, attempt.task or '')}"

    def _put(self, key: str, value: bytes) -> Change:
        return Change.put(key, value, self._clock.time() + KEY_KEPT_S)


def _replayed_key(first_call: str) -> str:
    """Holds the delivery of the latest replay, which takes the place of the claim's own."""
    return f"replayed/{first_call}"


def _overlap_key(attempt: ClaimAttempt) -> str:
    return f"{attempt.latest_key}/overlap"
