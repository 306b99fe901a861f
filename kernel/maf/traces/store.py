"""The trace store: SQLite, or PostgreSQL."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from maf import jsontext
from maf.contracts import AgentEvent
from maf.errors import ConfigError
from maf.stores.sqlite import Database
from maf.stores.state import sqlite_path

RETENTION_S = 30 * 86400

TABLE = """
CREATE TABLE maf_trace_events (
    id {serial} PRIMARY KEY, trace_id TEXT NOT NULL, task_id TEXT NOT NULL, run_id TEXT NOT NULL,
    agent TEXT NOT NULL, type TEXT NOT NULL, time DOUBLE PRECISION NOT NULL,
    tokens BIGINT NOT NULL, payload TEXT NOT NULL
)
"""
INDEXES = (
    "CREATE INDEX maf_trace_events_by_trace ON maf_trace_events (trace_id)",
    "CREATE INDEX maf_trace_events_by_time ON maf_trace_events (time)",
)
COLUMNS = "trace_id, task_id, run_id, agent, type, time, tokens, payload"
OF_TRACE = f"SELECT {COLUMNS} FROM maf_trace_events WHERE trace_id = $1 ORDER BY time, id"
TOTALS = (
    "SELECT trace_id, task_id, agent, MIN(time), CAST(SUM(tokens) AS BIGINT) FROM maf_trace_events "
    "WHERE time > $1 GROUP BY 1, 2, 3 ORDER BY 4"
)
PRUNE = "DELETE FROM maf_trace_events WHERE time < $1"


class Row(NamedTuple):
    trace_id: str
    task_id: str
    run_id: str
    agent: str
    type: str
    time: float
    tokens: int
    payload: str

    def event(self) -> AgentEvent:
        return AgentEvent(self.type, self.agent, jsontext.loads(self.payload), self.time)


class Total(NamedTuple):
    trace_id: str
    task_id: str
    agent: str
    time: float
    tokens: int


class TraceStore(Protocol):
    async def add(self, rows: Sequence[Row]) -> None: ...

    async def of_trace(self, trace_id: str) -> list[Row]: ...

    async def totals(self, since: float) -> list[Total]: ...

    async def close(self) -> None: ...


class Pruning:
    """Limits the deletion of expired events to once an hour."""

    def __init__(self) -> None:
        self._due = 0.0

    def cutoff(self) -> float | None:
        if (now := time.time()) < self._due:
            return None
        self._due = now + 3600
        return now - RETENTION_S


class SqliteTraces:
    def __init__(self, path: Path) -> None:
        self._db = Database(path, [(TABLE.format(serial="INTEGER"), *INDEXES)], durable=False)
        self._pruning = Pruning()

    async def add(self, rows: Sequence[Row]) -> None:
        def write(db: sqlite3.Connection) -> None:
            db.executemany(
                f"INSERT INTO maf_trace_events ({COLUMNS}) VALUES (?,?,?,?,?,?,?,?)", rows
            )
            if cutoff := self._pruning.cutoff():
                db.execute(PRUNE.replace("$", "?"), [cutoff])

        await self._db.run(write)

    async def of_trace(self, trace_id: str) -> list[Row]:
        return [Row(*row) for row in await self._db.rows(OF_TRACE.replace("$", "?"), trace_id)]

    async def totals(self, since: float) -> list[Total]:
        return [Total(*row) for row in await self._db.rows(TOTALS.replace("$", "?"), since)]

    async def close(self) -> None:
        await self._db.close()


def open_traces(location: str | None, folder: Path) -> TraceStore:
    if location and location.lower().startswith(("postgresql://", "postgres://")):
        try:
            from maf.traces.postgres import PostgresTraces
        except ImportError:
            raise ConfigError(
                'PostgreSQL needs an extra: pip install ".[cluster]" in a clone.'
            ) from None
        return PostgresTraces(location)
    return SqliteTraces(sqlite_path(location, folder / "traces.sqlite3", "postgresql://"))
