"""A key-value store with encryption, expiry and compare-and-set, on SQLite or Redis."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from maf import jsontext
from maf.errors import ConfigError, InUse, MafError, StoreError
from maf.stores.keys import Keys
from maf.stores.sqlite import Database

_T = TypeVar("_T")

RETENTION_S = 30 * 86400

_MIGRATIONS = (
    (
        "CREATE TABLE state (key TEXT PRIMARY KEY, revision INTEGER, value BLOB, expires_at REAL)",
        "CREATE INDEX state_by_expiry ON state (expires_at)",
    ),
)


class Backend(Protocol):
    async def get(self, key: str) -> tuple[int, bytes] | None: ...

    async def put(self, key: str, revision: int, value: bytes, seconds: float) -> bool:
        """Write the value as `revision + 1` if the key is at `revision`. An absent key is at 0."""

    async def delete(self, key: str) -> None: ...

    async def keys(self, prefix: str) -> list[str]: ...

    async def close(self) -> None: ...


class SqliteState:
    def __init__(self, path: Path) -> None:
        self._db = Database(path, _MIGRATIONS, durable=True)

    async def get(self, key: str) -> tuple[int, bytes] | None:
        sql = "SELECT revision, value FROM state WHERE key = ? AND expires_at > ?"
        return next(iter(await self._db.rows(sql, key, time.time())), None)

    async def put(self, key: str, revision: int, value: bytes, seconds: float) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            row = (revision + 1, value, time.time() + seconds, key)
            if revision:
                sql = "UPDATE state SET revision = ?, value = ?, expires_at = ? WHERE key = ?"
                return db.execute(f"{sql} AND revision = ?", (*row, revision)).rowcount == 1
            db.execute("DELETE FROM state WHERE expires_at <= ?", [time.time()])
            sql = (
                "INSERT OR IGNORE INTO state (revision, value, expires_at, key) VALUES (?, ?, ?, ?)"
            )
            return db.execute(sql, row).rowcount == 1

        return await self._db.run(write)

    async def delete(self, key: str) -> None:
        await self._db.rows("DELETE FROM state WHERE key = ?", key)

    async def keys(self, prefix: str) -> list[str]:
        sql = "SELECT key FROM state WHERE key > ? AND key < ? AND expires_at > ?"
        return [key for (key,) in await self._db.rows(sql, prefix, prefix + "~", time.time())]

    async def close(self) -> None:
        await self._db.close()


def is_redis(location: str | None) -> bool:
    return (location or "").lower().startswith(("redis://", "rediss://", "unix://"))


def sqlite_path(location: str | None, default: Path, other: str) -> Path:
    path = (location or "").removeprefix("sqlite:///")
    if "://" in path:
        raise ConfigError(f"This store is a SQLite file's path, or a {other} URL.")
    return Path(path) if path else default


def open_state(location: str | None, folder: Path) -> Backend:
    if location and is_redis(location):
        try:
            from maf.stores.redis_state import RedisState
        except ImportError:
            raise ConfigError(
                'Redis needs an extra: pip install ".[cluster]" in a clone.'
            ) from None
        return RedisState(location)
    return SqliteState(sqlite_path(location, folder / "state.sqlite3", "redis://"))


class StoredValue(Generic[_T]):
    """One value with optimistic locking. `save` raises InUse if another writer got in first."""

    def __init__(self, backend: Backend, keys: Keys, value_type: type[_T], key: str) -> None:
        self._backend = backend
        self._keys = keys
        self._value_type = value_type
        self._key = key
        self._revision = 0
        self._saving = asyncio.Lock()

    async def load(self) -> _T | None:
        self._revision, encrypted = await self._backend.get(self._key) or (0, None)
        if encrypted is None:
            return None
        return msgspec.convert(
            jsontext.loads(self._keys.decrypt(encrypted, self._key)), self._value_type
        )

    async def save(self, value: _T, seconds: float = RETENTION_S) -> None:
        encrypted = self._keys.encrypt(jsontext.encode(value), self._key)
        # A cancelled save may still be written, and the next save must know its revision.
        if error := await asyncio.shield(self._save(encrypted, seconds)):
            raise error

    async def _save(self, encrypted: bytes, seconds: float) -> MafError | None:
        """Return the error, because asyncio would log one raised after the caller was cancelled."""
        async with self._saving:
            try:
                if not await self._backend.put(self._key, self._revision, encrypted, seconds):
                    return InUse("Another process is working on this, so this one has stopped.")
            except StoreError as error:
                return error
            self._revision += 1
            return None

    async def delete(self) -> None:
        await self._backend.delete(self._key)
