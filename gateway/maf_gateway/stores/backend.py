"""What the ledger needs from a database: keyed entries, and the links of audit chains."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from maf_gateway.errors import SetupError

# `prune` keeps these two entries, as decimal numbers, in the transaction that deletes the records.
PRUNED_THROUGH = "audit/pruned/through"
"""The highest number of a deleted record."""
PRUNED_COUNT = "audit/pruned/count"


class Link(NamedTuple):
    """One audit record in its chain. `terms` are the words that find it, joined by spaces."""

    chain: str
    seq: int
    key_id: str
    mac: bytes
    terms: str
    body: bytes


class Entry(NamedTuple):
    value: bytes
    expires_at: float | None = None


@dataclass(slots=True)
class Plan:
    """What one transaction writes, if each expected key holds its value. None is no entry."""

    entries: dict[str, Entry | None] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    expected: dict[str, bytes | None] = field(default_factory=dict)


class Backend(Protocol):
    """Every method raises Unavailable when the database fails. Expired entries do not exist."""

    async def commit(self, plan: Plan) -> set[str]:
        """Make the plan durable; or write nothing, and return the keys that are not as expected.

        After Unavailable, the plan may or may not have been written.
        """

    async def get(self, keys: Collection[str]) -> dict[str, bytes]: ...

    async def scan(self, prefix: str, after: str, limit: int) -> dict[str, bytes]:
        """Entries under `prefix` whose keys sort after `after`, in key order."""

    async def chains(self) -> list[str]:
        """The chains that have links."""

    async def links(self, chain: str, after: int, limit: int) -> list[Link]: ...

    async def search(
        self, terms: Sequence[str], before: int | None, limit: int
    ) -> list[tuple[int, Link]]:
        """Links that have all `terms`, newest first, each with the cursor to page on from."""

    async def follow(self, first: int, limit: int) -> list[tuple[int, Link]]:
        """The link numbered `first`, if it exists, and `limit` or so after it, with their numbers.

        They are durable, and no link will ever get a number that is lower than the last of them.
        """

    async def prune(self, chain: str, through: int) -> None: ...

    async def rewrite(self, links: Sequence[tuple[Link, Link]]) -> int:
        """Give each first link the key id, terms and body of the second, and return how many.

        One that is gone, or whose terms have changed, is left out.
        """

    async def expiry(self, key: str) -> float | None: ...

    async def compact(self) -> bool:
        """Clear what was deleted or replaced from the files. False if some of it may be left."""

    async def sweep(self) -> int:
        """Delete some expired entries, and return how many."""

    async def hold(self, name: str) -> bool:
        """Try to hold `name` against other processes, until this one dies or a write fails."""

    def holds(self, name: str) -> bool:
        """Whether this process still holds it."""

    async def is_held(self, name: str) -> bool: ...

    async def close(self) -> None: ...


async def transact(
    backend: Backend, keys: Collection[str], planner: Callable[[Mapping[str, bytes]], Plan]
) -> None:
    """Plan from the values of `keys`, and plan again if they change before the commit."""
    while True:
        found = await backend.get(keys)
        plan = planner(found)
        plan.expected = {key: found.get(key) for key in keys}
        if not await backend.commit(plan):
            return


def require_known_format(store: str, found: int, known: int) -> None:
    if found > known:
        raise SetupError(
            f"{store} has format {found}, but this version of maf-gateway knows formats up to "
            f"{known}. Upgrade maf-gateway; nothing was changed."
        )
