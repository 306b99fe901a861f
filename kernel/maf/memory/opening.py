"""Opens one tier of one owner's memory."""

from __future__ import annotations

from collections.abc import Callable

from maf.contracts import MemoryStore
from maf.masking import Masker
from maf.memory.sqlite_memory import Embed, SqliteMemory
from maf.memory.tiers import MaskedStore, Memory, Tier
from maf.stores.sqlite import Transactions

_DAY_S = 86400


def open_tier(
    memory: Memory,
    tier: Tier,
    scope: str,
    masker: Masker,
    database: Callable[[], Transactions],
    embed: Embed | None,
) -> MemoryStore:
    if memory.stores:
        return MaskedStore(memory.stores(scope, tier), masker)
    half_life_s = {"long_term": memory.half_life_days * _DAY_S, "working": _DAY_S}.get(tier)
    model = memory.embeddings
    embedder = getattr(model, "name", None) or getattr(model, "__qualname__", "")
    store = SqliteMemory(database(), scope, half_life_s, memory.max_items, embed, embedder)
    return MaskedStore(store, masker)
