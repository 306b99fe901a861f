"""An agent's memory settings, and the wrapper that masks everything sent to a store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from maf.contracts import MemoryItem, MemoryQuery, MemoryStore
from maf.errors import ConfigError
from maf.memory import facts
from maf.settings import Count, Seconds, Settings

if TYPE_CHECKING:
    from maf.masking import Masker

Tier = Literal["profile", "long_term", "working"]
TIERS: tuple[Tier, ...] = ("profile", "long_term", "working")

MAX_ITEM_CHARACTERS = 20_000


@dataclass(frozen=True)
class Turn:
    id: str
    message: str
    answer: str


def keep_facts(turn: Turn) -> list[MemoryItem]:
    """The default. It stands for extraction by the agent's model, and is that one's fallback."""
    return facts.stated_in(turn.message)


class Memory(Settings):
    top_k: Count = 5
    half_life_days: Seconds = 30
    max_items: Count = 1000
    embeddings: Any = None
    """A model's name or settings, or an async function from texts to vectors."""
    consolidate: Callable[[Turn], Iterable[MemoryItem] | Awaitable[Sequence[MemoryItem]]] | None = (
        keep_facts
    )
    """Returns the items to store after a turn. `metadata["tier"]` defaults to long_term."""
    stores: Callable[[str, Tier], MemoryStore] | None = None
    """Returns a custom store for a scope and tier, in place of SQLite."""
    tools: bool = True
    shared: bool = False
    """Keeps it in the state store, so that any worker can serve a user."""


@dataclass(frozen=True)
class MaskedStore:
    store: MemoryStore
    masker: Masker

    async def write(self, item: MemoryItem) -> None:
        if len(item.content) > MAX_ITEM_CHARACTERS:
            raise ConfigError(f"A memory item has at most {MAX_ITEM_CHARACTERS} characters.")
        metadata, content, key = map(self.masker.value, (item.metadata, item.content, item.key))
        await self.store.write(MemoryItem(key, content, metadata, item.hits))

    async def read(self, query: MemoryQuery) -> list[MemoryItem]:
        return await self.store.read(MemoryQuery(self.masker.value(query.query), query.top_k))

    async def delete(self, key: str) -> None:
        await self.store.delete(self.masker.value(key))
