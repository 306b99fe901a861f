"""The list of changes that are in flight or whose outcome is unknown, and resolving the latter."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from maf_gateway.claim import Claim
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.stores.sealed import Sealed
from maf_gateway.upstreams.answer import Answer

OPEN = "open/"

_HAPPENED = Answer(200, b'{"outcome":"happened","resolved_by":"operator"}', resolved=True)


class OpenCall(msgspec.Struct, frozen=True):
    claim: str
    call_id: str
    time: datetime
    agent: str | None
    tool: str
    task: str | None
    task_shared: bool
    kept_s: float
    announced: bool = False
    user: str | None = None
    user_key: str | None = None


_decode = msgspec.msgpack.Decoder(OpenCall).decode


def announced(listed: bytes) -> bytes:
    return msgspec.msgpack.encode(replace(_decode(listed), announced=True))


class OpenCalls:
    def __init__(self, ledger: Ledger, keyring: Keyring) -> None:
        self._ledger = ledger
        self._claims = Sealed(ledger, keyring, Claim)

    async def get(self, call_id: str) -> OpenCall | None:
        listed = await self._ledger.get(OPEN + call_id)
        return None if listed is None else _decode(listed)

    async def state(self, call: OpenCall) -> Literal["running", "unknown"] | None:
        return (await self._read(call))[0]

    async def is_readable(self, call: OpenCall) -> bool:
        claim = self._open(call, await self._ledger.get(call.claim))
        return claim is None or not claim.is_stand_in

    async def unknown(self, after: str = "") -> AsyncIterator[OpenCall]:
        async for _, listed in self._ledger.scan(OPEN, OPEN + after):
            call = _decode(listed)
            if call.announced or await self.state(call) == "unknown":
                yield call

    async def announcing(self, call: OpenCall) -> Change | None:
        """None if another replica has announced it, or it is resolved."""
        listed = await self._ledger.get(OPEN + call.call_id)
        if listed is None or _decode(listed).announced:
            return None
        return Change(OPEN + call.call_id, listed, announced(listed))

    async def resolving(self, call: OpenCall, *, happened: bool) -> list[Change] | None:
        """None unless its outcome is unknown."""
        state, sealed = await self._read(call)
        claim = self._open(call, sealed)
        if state != "unknown" or claim is None:
            return None
        # With another deadline, a paused owner that wakes cannot take this outcome for its own.
        if happened:
            claim = replace(claim, state="done", answer=_HAPPENED, deadline=0)
        else:
            claim = replace(claim, state="released", deadline=0)
        resolved = self._claims.seal(call.claim, claim)
        return [
            Change(call.claim, sealed, resolved, time.time() + call.kept_s),
            Change.put(OPEN + call.call_id, None),
        ]

    def _open(self, call: OpenCall, sealed: bytes | None) -> Claim | None:
        """A listed call whose claim is unreadable is in doubt, and an operator can resolve it."""
        try:
            return self._claims.open(call.claim, sealed)
        except Unreadable:
            upstream_key = call.claim.removeprefix("claim/")
            return Claim("unknown", call.call_id, "", None, upstream_key, "", 0, False, "")

    async def _read(
        self, call: OpenCall
    ) -> tuple[Literal["running", "unknown"] | None, bytes | None]:
        sealed = await self._ledger.get(call.claim)
        claim = self._open(call, sealed)
        if claim is None or claim.call_id != call.call_id:
            return None, sealed
        if await claim.still_runs(self._ledger, time.time()):
            return "running", sealed
        return "unknown" if claim.in_doubt else None, sealed
