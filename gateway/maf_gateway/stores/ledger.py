"""The ledger: audit records and compare-and-set entries, made durable in one step."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from typing import NamedTuple

from maf_gateway.keys import Keyring
from maf_gateway.stores.backend import Backend, Entry, Plan
from maf_gateway.stores.batcher import Batcher
from maf_gateway.stores.chain import Chain

_PAGE = 500


class Record(NamedTuple):
    """An audit record's JSON, and the words that find it: lower-case letters and digits."""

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
    def absent(cls, key: str) -> Change:
        """Change nothing, but fail the commit if `key` exists."""
        return cls(key, None, None)


_Write = tuple[Record | None, Sequence[Change]]


class Ledger:
    def __init__(self, backend: Backend, keyring: Keyring) -> None:
        self.backend = backend
        self.replica = secrets.token_hex(8)
        self._keyring = keyring
        self._chain: Chain | None = None
        self._writes = Batcher("the ledger", self._write)
        self._reads = Batcher("the ledger", self._read)

    def commit(self, record: Record | None, changes: Sequence[Change] = ()) -> Awaitable[bool]:
        """Write the record and the changes, or, if an expectation fails, none of them."""
        size = len(record.body) if record else 0
        for change in changes:
            size += len(change.value or b"")
        return self._writes.submit((record, changes), size)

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
        # After a failure nobody knows whether the batch landed, so the head is read afresh.
        chain, self._chain = self._chain or await self._join(), None
        outcomes: list[bool] = []

        def planner(found: Mapping[str, bytes]) -> Plan:
            plan = Plan()
            values: dict[str, bytes | None] = dict(found)
            records: list[tuple[str, bytes]] = []
            for record, changes in batch:
                applied = not changes or _apply(changes, values, plan)
                outcomes.append(applied)
                if applied and record:
                    records.append(record)
            if records:
                chain.extend(plan, records)
            return plan

        await self.backend.transact({c.key for _, changes in batch for c in changes}, planner)
        self._chain = chain
        return outcomes

    async def _join(self) -> Chain:
        await self.backend.hold(f"replica/{self.replica}")
        return await Chain.adopt(self.backend, self._keyring)


def _apply(changes: Sequence[Change], values: dict[str, bytes | None], plan: Plan) -> bool:
    if not all(change.blind or values.get(change.key) == change.expected for change in changes):
        return False
    for key, _, value, expires_at, _ in changes:
        if value is not None or values.get(key) is not None:
            values[key] = value
            plan.entries[key] = None if value is None else Entry(value, expires_at)
    return True
