"""Whose each response, conversation or item at a provider is, and which placeholders it holds."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from maf_gateway.keys import Unreadable
from maf_gateway.model_api import StoredId
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    agent: str
    """The owner, which for a call with a user names both."""
    model: str
    values: dict[str, str] = {}
    aliases: dict[str, str] = {}
    offered: list[str] = []

    def __repr__(self) -> str:
        return f"Stored({self.agent!r}, {self.model!r})"


FORMAT_VERSION = 1


class StoredIds:
    def __init__(self, stores: Stores) -> None:
        self._fingerprints, self._clock = stores.fingerprints, stores.clock
        self._entries = Sealed(stores.ledger, stores.keyring, Stored)

    async def find(self, agent: str, ids: Sequence[StoredId]) -> list[Stored | None]:
        return await asyncio.gather(*(self._find(self._key(agent, one)) for one in ids))

    def keeping(self, stored_id: StoredId, stored: Stored, seconds: float) -> Change:
        key = self._key(stored.agent, stored_id)
        return self._entries.put(key, stored, self._clock.time() + seconds)

    def forgetting(self, agent: str, stored_id: StoredId) -> Change:
        return Change.put(self._key(agent, stored_id), None)

    async def _find(self, key: str) -> Stored | None:
        with suppress(Unreadable):
            return await self._entries.get(key)
        return None

    def _key(self, agent: str, stored_id: StoredId) -> str:
        """An item is filed under no agent, so that another agent's can be told from an unknown."""
        owner, name = (
            "" if stored_id.kind == "item" else agent,
            stored_id.id.encode(errors="replace"),
        )
        return f"stored/{self._fingerprints.of('stored', stored_id.kind, owner, data=name)}"
