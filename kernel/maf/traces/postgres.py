"""Traces on PostgreSQL."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import asyncpg

from maf.errors import StoreError
from maf.traces import store
from maf.traces.store import Row, Total

_MIGRATIONS = ((store.TABLE.format(serial="BIGSERIAL"), *store.INDEXES),)
_TIMEOUT_S = 10


class PostgresTraces:
    def __init__(self, url: str) -> None:
        self._url = url
        self._pool: asyncpg.Pool | None = None
        self._opening = asyncio.Lock()
        self._pruning = store.Pruning()

    async def add(self, rows: Sequence[Row]) -> None:
        insert = f"INSERT INTO maf_trace_events ({store.COLUMNS}) VALUES ($1,$2,$3,$4,$5,$6,$7,$8)"
        async with self._using() as pool:
            await pool.executemany(insert, rows)
            if cutoff := self._pruning.cutoff():
                await pool.execute(store.PRUNE, cutoff)

    async def of_trace(self, trace_id: str) -> list[Row]:
        async with self._using() as pool:
            return [Row(*row) for row in await pool.fetch(store.OF_TRACE, trace_id)]

    async def totals(self, since: float) -> list[Total]:
        async with self._using() as pool:
            return [Total(*row) for row in await pool.fetch(store.TOTALS, since)]

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[asyncpg.Pool]:
        try:
            async with self._opening:
                self._pool = self._pool or await self._open()
            yield self._pool
        except (OSError, ValueError, asyncpg.InterfaceError, asyncpg.PostgresError) as error:
            raise StoreError(f"PostgreSQL failed: {type(error).__name__}.") from None

    async def _open(self) -> asyncpg.Pool:
        db = await asyncpg.connect(self._url, timeout=_TIMEOUT_S)
        try:
            async with db.transaction():
                await db.execute("SELECT pg_advisory_xact_lock(hashtext('maf_trace_format'))")
                await db.execute("CREATE TABLE IF NOT EXISTS maf_trace_format (version INTEGER)")
                version = await db.fetchval("SELECT MAX(version) FROM maf_trace_format") or 0
                if version > len(_MIGRATIONS):
                    raise StoreError("A newer version of MAF wrote these traces. Upgrade.")
                for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
                    await db.execute(";".join(statements))
                    await db.execute("INSERT INTO maf_trace_format VALUES ($1)", number)
        finally:
            await db.close()
        return await asyncpg.create_pool(
            self._url, min_size=0, max_size=4, timeout=_TIMEOUT_S, command_timeout=_TIMEOUT_S
        )
