"""The ledger: audit records and compare-and-set entries, made durable in one step."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import NamedTuple

from maf_gateway.admission.tickets import current_ticket
from maf_gateway.keys import Keyring
from maf_gateway.stores.backend import Backend, Entry, Plan
from maf_gateway.stores.batcher import Batcher
from maf_gateway.stores.chain import Chain

BROAD = ("r", "a", "t", "d", "e")
"""The first letters of the terms that many records share: kind, agent, tool, decision and code."""

_PAGE = 500


class Record(NamedTuple):
    """An audit record's JSON, and the words that find it: lower-case letters and digits.

    The broad terms come first. The call's id, whose term starts with `c`, leads the narrow ones.
    """

    terms: str
    body: bytes


class Change(NamedTuple):
    """Set `key` to `value` if it now holds `expected`. None stands for no entry."""

    key: str
    expected: bytes | None
    value: bytes | None
    expires_at: float | None = None
    blind: bool = False

    @classmethod
    def put(cls, key: str, value: bytes | None, expires_at: float | None = None) -> Change:
        """Set `key`, whatever it holds."""
        return cls(key, None, value, expires_at, blind=True)

    @classmethod
    def check(cls, key: str, expected: bytes | None) -> Change:
        """Change nothing, but fail the commit unless `key` holds `expected`."""
        return cls(key, expected, expected)


_Write = tuple[Record | None, Sequence[Change]]


class Ledger:
    def __init__(self, backend: Backend, keyring: Keyring) -> None:
        self.backend = backend
        self.replica = secrets.token_hex(8)
        self._presence = f"replica/{self.replica}"
        self._keyring = keyring
        self._chain: Chain | None = None
        self._writes = Batcher("the ledger", self._write)
        self._reads = Batcher("the ledger", self._read)

    def commit(self, record: Record | None, changes: Sequence[Change] = ()) -> Awaitable[bool]:
        """Write the record and the changes, or, if an expectation fails, none of them."""
        size = len(record.body) if record else 0
        for change in changes:
            size += len(change.value or b"")
        # A larger batch costs less CPU, but one agent's flood must not delay another's record.
        scheduler = current_ticket().scheduler
        may_wait = scheduler is not None and not scheduler.is_contended
        return self._writes.submit((record, changes), size, may_wait=may_wait)

    def get(self, key: str) -> Awaitable[bytes | None]:
        return self._reads.submit(key)

    async def scan(self, prefix: str, after: str = "") -> AsyncIterator[tuple[str, bytes]]:
        while page := await self.backend.scan(prefix, after, _PAGE):
            for entry in page.items():
                yield entry
            after = next(reversed(page))

    async def is_running(self, replica: str) -> bool:
        """False also for a replica that has lost its database, and so can record nothing."""
        return replica == self.replica or await self.backend.is_held(f"replica/{replica}")

    async def close(self) -> None:
        await self._writes.drain()
        await self._reads.drain()
        await self.backend.close()

    async def _read(self, keys: list[str]) -> list[bytes | None]:
        found = await self.backend.get(set(keys))
        return [found.get(key) for key in keys]

    async def _write(self, batch: list[_Write]) -> list[bool]:
        if self._chain is None or not self.backend.holds(self._presence):
            await self.backend.hold(self._presence)
            self._chain = await Chain.adopt(self.backend, self._keyring)
        # After a failure nobody knows whether the batch landed, so the head is read afresh.
        chain, self._chain = self._chain, None
        stale: set[int] = set()
        while True:
            plan, applied, expecting = _plan(batch, stale)
            records = [r for (r, _), ok in zip(batch, applied, strict=True) if ok and r]
            extended = chain.extended(plan, records) if records else chain
            if not (differing := await self.backend.commit(plan)):
                self._chain = extended
                return applied
            stale.update(expecting[key] for key in differing)


def _plan(batch: list[_Write], stale: set[int]) -> tuple[Plan, list[bool], dict[str, int]]:
    """Plan as if each key held what its first user expects, which the backend then checks.

    Also returns which writes the plan applies, and for each key the write that was believed.
    """
    plan = Plan()
    applied = []
    expecting: dict[str, int] = {}
    values: dict[str, bytes | None] = {}
    for index, (_, changes) in enumerate(batch):
        fits = index not in stale
        if fits and changes:
            for key, expected, _, _, blind in changes:
                if not blind and key not in values:
                    values[key] = plan.expected[key] = expected
                    expecting[key] = index
            fits = all(change.blind or values[change.key] == change.expected for change in changes)
            for key, expected, value, expires_at, blind in changes if fits else ():
                if blind or value is not expected:
                    values[key] = value
                    plan.entries[key] = None if value is None else Entry(value, expires_at)
        applied.append(fits)
    return plan, applied, expecting
