"""An async wrapper for a SQLite file, which runs all statements on one dedicated thread."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from maf.errors import StoreError

_T = TypeVar("_T")
_BUSY_S = 30


class Transactions(Protocol):
    async def run(self, work: Callable[[sqlite3.Connection], _T]) -> _T: ...

    async def rows(self, sql: str, *values: object) -> list[Any]: ...


class Database:
    def __init__(self, path: Path, migrations: Sequence[Sequence[str]], *, durable: bool) -> None:
        """Configure the database. `PRAGMA user_version` counts the migrations already applied."""
        self._path = path
        self._migrations = migrations
        self._durable = durable
        self._thread = ThreadPoolExecutor(1, "maf-sqlite")
        self._db: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """Run `work` in one transaction."""
        try:
            return await asyncio.wrap_future(self._thread.submit(self._transact, work))
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use {self._path}: {error}.") from None

    async def rows(self, sql: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())

    async def close(self) -> None:
        await asyncio.wrap_future(
            self._thread.submit(lambda: self._db.close() if self._db else None)
        )
        self._thread.shutdown()

    def _transact(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        db = self._db = self._db or self._open()
        db.execute("BEGIN IMMEDIATE")
        with db:
            return work(db)

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(self._path, timeout=_BUSY_S, isolation_level=None)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        _use_wal(db)
        db.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        migrate(db, self._migrations, str(self._path))


def migrate(db: sqlite3.Connection, migrations: Sequence[Sequence[str]], name: str) -> None:
    db.execute("BEGIN IMMEDIATE")
    with db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise StoreError(f"A newer version of MAF wrote {name}. Upgrade to read it.")
        for number, statements in enumerate(migrations[version:], version + 1):
            for statement in (*statements, f"PRAGMA user_version = {number}"):
                db.execute(statement)


def _use_wal(db: sqlite3.Connection) -> None:
    """Enable WAL mode. This pragma ignores the busy timeout, so it is retried here."""
    deadline = time.monotonic() + _BUSY_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
