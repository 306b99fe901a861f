"""Revoked tokens: a numbered list in the ledger that only grows, and that each replica follows.

An entry is written only if its number is free, so a replica that reads on from the last one it has
misses none. Entries are not sealed, since retiring a secret must not revive a token.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from functools import lru_cache, partial

import msgspec

from maf_gateway.errors import Code, Refusal
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import RefKind, TokenRef

FORMAT_VERSION = 1
REVOKED_REASON = "revocation "
"""With an id, the audit's reason for a refusal."""

_PREFIX = "revocation/"


class Revocation(msgspec.Struct, frozen=True):
    version: int
    id: int
    kind: RefKind
    fingerprint: str
    subject: str | None
    """As the audit may show it. For one token, it is whose token that was, if that is known."""
    time: datetime
    by: str
    call_id: str


_decode = msgspec.json.Decoder(Revocation).decode


def _key(number: int) -> str:
    return f"{_PREFIX}{number:012}"


class Revocations:
    def __init__(self, stores: Stores) -> None:
        self._ledger = stores.ledger
        self.fingerprint = lru_cache(maxsize=8192)(partial(stores.fingerprints.of, "revocation"))
        self._cutoffs: dict[str, tuple[float, int]] = {}
        """By fingerprint: the latest time of issue that is revoked, and the entry that says so."""
        self._last: tuple[str, bytes] | None = None
        self._refreshing = asyncio.Lock()
        self.count = 0

    async def refresh(self) -> None:
        async with self._refreshing:
            # A database that was restored, or failed over, may have given a number out again.
            if self._last and await self._ledger.get(self._last[0]) != self._last[1]:
                self._last, self.count = None, 0
            async for key, stored in self._ledger.scan(_PREFIX, _key(self.count)):
                entry = _decode(stored)
                cutoff = math.inf if entry.kind == "token" else entry.time.timestamp()
                known = self._cutoffs.get(entry.fingerprint, (-math.inf, 0))
                self._cutoffs[entry.fingerprint] = max(known, (cutoff, entry.id))
                self._last, self.count = (key, stored), entry.id

    def covering(self, refs: Iterable[TokenRef]) -> int | None:
        """The id of a revocation that covers any of these."""
        for kind, name, issued_at in refs if self._cutoffs else ():
            found = self._cutoffs.get(self.fingerprint(kind, name))
            if found and issued_at <= found[0]:
                return found[1]
        return None

    def require_live(self, refs: Iterable[TokenRef], what: str = "The token") -> None:
        if number := self.covering(refs):
            reason = f"{REVOKED_REASON}{number}"
            raise Refusal(Code.ERR701, f"{what} has been revoked.", reason=reason)

    @staticmethod
    def adding(entry: Revocation) -> Change:
        return Change(_key(entry.id), None, msgspec.json.encode(entry))

    async def after(self, number: int) -> AsyncIterator[Revocation]:
        async for _, stored in self._ledger.scan(_PREFIX, _key(number)):
            yield _decode(stored)
