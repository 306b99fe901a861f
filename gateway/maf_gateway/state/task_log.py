"""What a task has gathered, as entries in the fast state and an index of them in this process.

A call reads only the entries that the index lacks, so its cost does not grow with the task.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from cachetools import LRUCache

from maf_gateway import bodies
from maf_gateway.admission.tickets import FREE_BYTES, current_ticket
from maf_gateway.errors import Refusal
from maf_gateway.stores.fast import START, Cursor, FastState

MAX_BYTES = 8 * 2**20

_PAGE_BYTES = 256 * 1024
_MOST_BEHIND_BYTES = 16 * 1024
_INDEXED_BYTES_A_BYTE = 8
# Large logs are cached apart, so that they cannot push all the others out.
_LARGE_BYTES = 64 * 1024
_SMALL_CACHE_BYTES = 2 * 2**20
_BYTES_A_LOG = 512


class Index(Protocol):
    def take_in(self, entries: Sequence[tuple[str, bytes]]) -> None: ...


_Index = TypeVar("_Index", bound=Index)


@dataclass(slots=True)
class _Copy(Generic[_Index]):
    index: _Index
    generation: int
    cursor: Cursor = START
    size: int = _BYTES_A_LOG
    reads_begun: int = 0
    last_read_done: int = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class TaskLog(Generic[_Index]):
    def __init__(self, fast: FastState, new_index: Callable[[str], _Index]) -> None:
        self._fast, self._new_index = fast, new_index
        self._generation = 0
        self._small, self._large = (
            LRUCache[str, _Copy[_Index]](most, lambda copy: min(copy.size, MAX_BYTES))
            for most in (_SMALL_CACHE_BYTES, MAX_BYTES + _SMALL_CACHE_BYTES)
        )

    async def add(self, key: str, name: str, entry: bytes, seconds: float) -> bool:
        """Returns False if the log is full. An entry whose name is there takes no more room."""
        size = await self._fast.add(key, name, entry, MAX_BYTES, seconds)
        if size is None:
            return False
        # The calls that fill a log pay for indexing it, and not a small one that comes after them.
        earlier = (size - len(entry)) // _MOST_BEHIND_BYTES
        if size // _MOST_BEHIND_BYTES > earlier and (not earlier or self._cached(key)):
            with suppress(Refusal):
                await self.index(key, fresh=True)
        return True

    async def index(self, key: str, *, fresh: bool) -> _Index:
        """Unless `fresh`, it may lack the entries that came since it was last asked for."""
        if (copy := self._cached(key)) is None:
            copy = self._small[key] = _Copy(self._new_index(key), self._generation)
        elif not fresh and copy.last_read_done:
            return copy.index
        # Calls that arrive together share one read, which must begin after they have arrived.
        needed = copy.reads_begun + 1
        async with copy.reading:
            if copy.last_read_done < needed:
                copy.reads_begun += 1
                await self._catch_up(key, copy)
                copy.last_read_done = copy.reads_begun
        return copy.index

    async def drop(self, key: str) -> None:
        self._forget(key)
        await self._fast.drop(key)

    def forget_copies(self) -> None:
        """A copy only grows, so it would not notice that an entry was taken out."""
        self._generation += 1
        self._small.clear()
        self._large.clear()

    async def _catch_up(self, key: str, copy: _Copy[_Index]) -> None:
        has_more = True
        while has_more:
            entries, cursor, has_more, restarted = await self._fast.added_after(
                key, copy.cursor, _PAGE_BYTES
            )
            if restarted:
                copy.index, copy.size, copy.cursor = self._new_index(key), _BYTES_A_LOG, START
            if size := sum(len(entry) for _, entry in entries):
                if size > FREE_BYTES:
                    await current_ticket().reserve(size * _INDEXED_BYTES_A_BYTE, seconds=0)
                await bodies.work_on(size, copy.index.take_in, entries)
                copy.cursor, copy.size = cursor, copy.size + size
                if copy.generation == self._generation:
                    self._forget(key)
                    (self._large if copy.size > _LARGE_BYTES else self._small)[key] = copy

    def _cached(self, key: str) -> _Copy[_Index] | None:
        return self._small.get(key) or self._large.get(key)

    def _forget(self, key: str) -> None:
        self._small.pop(key, None)
        self._large.pop(key, None)
