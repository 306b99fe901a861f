"""Fast state: quotas, small maps and logs, all of which expire and any of which may be lost."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

UNLIMITED = 2**52


class Kind(IntEnum):
    LEASE = 0
    """Each place frees itself `seconds` after it was taken: a sliding window, or a slot."""
    COUNT = 1
    """A counter that vanishes `seconds` after it last grew."""
    LOOK = 2
    """Reads a counter, and refuses at its limit, but takes nothing."""


class Quota(NamedTuple):
    """A key starts with its scope in braces, such as `{tool:search}`."""

    key: str
    kind: Kind
    limit: int
    seconds: float = 0
    weight: int = 1
    """How much a COUNT grows. The take that reaches its limit may pass it."""


class Taken(NamedTuple):
    """For each quota, the places in use before this try, and the seconds until one frees."""

    ticket: Any
    refused: int | None
    used: Sequence[int]
    waits: Sequence[float]


Cursor = tuple[int, str]
"""The position and the name of the last entry that was read."""

START: Cursor = (0, "")


class Page(NamedTuple):
    entries: Sequence[tuple[str, bytes]]
    cursor: Cursor
    has_more: bool
    restarted: bool
    """The map was dropped since the cursor was given, so this page is its first."""


class FastState(Protocol):
    """Every method but `keys` is one trip to the store, and raises Unavailable when that fails."""

    async def take(self, quotas: Sequence[Quota]) -> Taken:
        """Take a place in every quota, or in none; `refused` is then the first that is full."""

    async def give_back(self, ticket: Any, quotas: Sequence[Quota]) -> None: ...

    async def put(self, key: str, fields: Mapping[str, bytes], seconds: float) -> None:
        """Add to a map, which then lives for `seconds`."""

    async def get(self, key: str, fields: Sequence[str] | None = None) -> dict[str, bytes]: ...

    async def add(self, key: str, name: str, value: bytes, most: int, seconds: float) -> int | None:
        """Add a new field to a map, and return the map's size. None if that would pass `most`."""

    async def added_after(self, key: str, cursor: Cursor, most: int) -> Page:
        """A map's fields in the order of their adding: at least one, and about `most` bytes."""

    async def append(self, key: str, data: bytes, keep: int, seconds: float) -> bytes:
        """Add to a log of which the last `keep` bytes live for `seconds`, and return those."""

    async def drop(self, key: str) -> None:
        """Forget a counter, a map or a log."""

    def keys(self, pattern: str) -> AsyncIterator[str]:
        """The keys that match a glob, in many trips. One may come twice, or have expired."""

    async def replace(self, key: str, name: str, fields: Mapping[str, bytes]) -> None:
        """If a map has the field `name`, put `fields` in its place. The map keeps its expiry."""

    async def compact(self) -> bool:
        """Clear what was dropped or replaced from the files. False if some of it may be left."""

    async def sweep(self) -> int:
        """Delete some of what has expired, and return how much."""

    async def close(self) -> None: ...
