"""Embedded fast state: leases in memory, counters and maps in SQLite.

Tasks come and go without bound, so their state is on disk. It is worked on the event loop, which
makes each primitive atomic, and saved a moment later: a crash loses that moment, no more.
"""

from __future__ import annotations

import asyncio
import logging
import sqlite3
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from maf_gateway.clock import Clock
from maf_gateway.errors import Unavailable
from maf_gateway.logs import log
from maf_gateway.stores.fast import START, Cursor, Kind, Page, Quota, Taken
from maf_gateway.stores.sqlite import compact, connect

FILE = "fast.sqlite3"
_SAVE_AFTER_S = 0.1
_COUNTERS_CACHED = 8192
_KEYS_A_PAGE = 1000
_MOST_REBUILT_BYTES = 32 * 2**20

# Fields are filed under their key's row number, so that a new task writes at the end of the table.
MIGRATIONS = (
    """
    CREATE TABLE keys (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, count INTEGER NOT NULL,
        expires_at REAL NOT NULL
    );
    CREATE INDEX keys_by_expiry ON keys (expires_at);
    CREATE TABLE fields (
        id INTEGER NOT NULL, field TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (id, field)
    );
    CREATE TRIGGER key_dropped AFTER DELETE ON keys BEGIN
        DELETE FROM fields WHERE id = old.id;
    END
    """,
    "CREATE INDEX fields_in_order ON fields (id)",
)

_SET_KEY = (
    "INSERT INTO keys (key, count, expires_at) VALUES (?, ?, ?) ON CONFLICT (key) "
    "DO UPDATE SET count = excluded.count, expires_at = excluded.expires_at"
)
_SET_FIELD = "REPLACE INTO fields SELECT id, ?, ? FROM keys WHERE key = ?"
_GET_FIELDS = "SELECT field, value FROM keys JOIN fields USING (id) WHERE key = ?"
_OF_KEY = "FROM fields WHERE id = (SELECT id FROM keys WHERE key = ?)"
_ROW_OF_FIELD = f"SELECT rowid {_OF_KEY} AND field = ?"
_FIELDS_AFTER = f"SELECT rowid, field, value {_OF_KEY} AND rowid > ? ORDER BY rowid"
_DROP_KEY = "DELETE FROM keys WHERE key = ?"


class SqliteFastState:
    def __init__(self, state: Path, clock: Clock) -> None:
        self._clock = clock
        self._db = connect(state / FILE, MIGRATIONS, synchronous="NORMAL")
        self._db.execute("PRAGMA busy_timeout = 0")
        self._leases: defaultdict[str, deque[float]] = defaultdict(deque)
        # No other process writes the file, so a cached count and expiry are always true.
        self._cached: dict[str, tuple[int, float]] = {}
        self._unsaved_keys: dict[str, tuple[int, float]] = {}
        self._unsaved_fields: dict[str, dict[str, bytes]] = {}
        self._save_timer: asyncio.TimerHandle | None = None
        self._failure: str | None = None

    async def take(self, quotas: Sequence[Quota]) -> Taken:
        self._require_working()
        now, tick = self._clock.time(), self._clock.monotonic()
        used: list[int] = []
        waits = []
        refused = None
        for key, kind, limit, _, _ in quotas:
            if kind is Kind.LEASE:
                expiries = self._live_leases(key, tick)
                count, wait = len(expiries), expiries[0] - tick if expiries else 0.0
            else:
                count, expires_at = self._key(key)
                count, wait = (count, expires_at - now) if expires_at > now else (0, 0.0)
            if count >= limit and refused is None:
                refused = len(used)
            used.append(count)
            waits.append(wait)
        if refused is None:
            for (key, kind, _, seconds, weight), count in zip(quotas, used, strict=True):
                if kind is Kind.LEASE:
                    self._leases[key].append(tick + seconds)
                elif kind is Kind.COUNT:
                    self._set(key, count + weight, now + seconds)
        return Taken(tick, refused, used, waits)

    async def give_back(self, ticket: Any, quotas: Sequence[Quota]) -> None:
        for key, kind, _, seconds, weight in quotas:
            if kind is Kind.COUNT:
                count, expires_at = self._key(key)
                self._set(key, max(count - weight, 0), expires_at)
            elif kind is Kind.LEASE:
                expiries = self._leases[key]
                for back, expiry in enumerate(reversed(expiries), 1):
                    if expiry == ticket + seconds:
                        del expiries[-back]
                        break

    async def put(self, key: str, fields: Mapping[str, bytes], seconds: float) -> None:
        self._require_working()
        now = self._clock.time()
        if 0 < self._key(key)[1] <= now:
            await self.drop(key)
        self._set(key, 0, now + seconds)
        self._unsaved_fields.setdefault(key, {}).update(fields)

    async def get(self, key: str, fields: Sequence[str] | None = None) -> dict[str, bytes]:
        if self._key(key)[1] <= self._clock.time():
            return {}
        found = dict(self._run(_GET_FIELDS, key)) | self._unsaved_fields.get(key, {})
        return found if fields is None else {name: found[name] for name in fields if name in found}

    async def add(self, key: str, name: str, value: bytes, most: int, seconds: float) -> int | None:
        self._require_working()
        now, (size, expires_at) = self._clock.time(), self._key(key)
        if 0 < expires_at <= now:
            await self.drop(key)
            size = 0
        is_there = name in self._unsaved_fields.get(key, ())
        if not (is_there or (expires_at and self._run(_ROW_OF_FIELD, key, name))):
            if (size := size + len(value)) > most:
                return None
            self._unsaved_fields.setdefault(key, {})[name] = value
        self._set(key, size, now + seconds)
        return size

    async def added_after(self, key: str, cursor: Cursor, most: int) -> Page:
        if self._key(key)[1] <= self._clock.time():
            return Page((), START, False, cursor != START)
        if key in self._unsaved_fields:
            self._save()
            self._require_working()
        restarted = cursor != START and self._run(_ROW_OF_FIELD, key, cursor[1]) != [cursor[:1]]
        cursor, entries = START if restarted else cursor, []
        try:
            with closing(self._db.execute(_FIELDS_AFTER, (key, cursor[0]))) as rows:
                for row, name, value in rows:
                    entries.append((name, value))
                    cursor, most = (row, name), most - len(value)
                    if most <= 0:
                        break
        except sqlite3.Error as error:
            raise Unavailable(f"the fast state failed: {error}") from None
        return Page(entries, cursor, most <= 0, restarted)

    async def append(self, key: str, data: bytes, keep: int, seconds: float) -> bytes:
        tail = ((await self.get(key)).get("", b"") + data)[-keep:]
        await self.put(key, {"": tail}, seconds)
        return tail

    async def drop(self, key: str) -> None:
        self._run(_DROP_KEY, key)
        for kept in (self._cached, self._unsaved_keys, self._unsaved_fields):
            kept.pop(key, None)

    async def keys(self, pattern: str) -> AsyncIterator[str]:
        self._save()
        self._require_working()
        sql, after = "SELECT key, key GLOB ? FROM keys WHERE key > ? ORDER BY key LIMIT ?", ""
        while page := self._run(sql, pattern, after, _KEYS_A_PAGE):
            for after, matches in page:
                if matches:
                    yield after
            await asyncio.sleep(0)

    async def replace(self, key: str, name: str, fields: Mapping[str, bytes]) -> None:
        self._save()
        self._require_working()
        if self._run(_ROW_OF_FIELD, key, name):
            # In this order, a crash between the two loses nothing.
            for new in fields.items():
                self._run(_SET_FIELD, *new, key)
            if name not in fields:
                self._run(f"DELETE {_OF_KEY} AND field = ?", key, name)

    async def compact(self) -> bool:
        self._save()
        try:
            return compact(self._db, _MOST_REBUILT_BYTES)
        except sqlite3.Error as error:
            raise Unavailable(f"the fast state failed: {error}") from None

    async def sweep(self) -> int:
        tick = self._clock.monotonic()
        for key in [key for key in self._leases if not self._live_leases(key, tick)]:
            del self._leases[key]
        self._save()
        expired = "SELECT id FROM keys WHERE expires_at <= ? LIMIT 200"
        return len(
            self._run(f"DELETE FROM keys WHERE id IN ({expired}) RETURNING id", self._clock.time())
        )

    async def close(self) -> None:
        self._save()
        self._db.close()

    def _live_leases(self, key: str, tick: float) -> deque[float]:
        expiries = self._leases[key]
        while expiries and expiries[0] <= tick:
            expiries.popleft()
        return expiries

    def _key(self, key: str) -> tuple[int, float]:
        """Its count and expiry; both are 0 if it does not exist."""
        found = self._unsaved_keys.get(key) or self._cached.get(key)
        if found is None:
            rows = self._run("SELECT count, expires_at FROM keys WHERE key = ?", key)
            found = self._cache(key, rows[0] if rows else (0, 0.0))
        return found

    def _cache(self, key: str, state: tuple[int, float]) -> tuple[int, float]:
        if len(self._cached) >= _COUNTERS_CACHED:
            self._cached.clear()
        self._cached[key] = state
        return state

    def _set(self, key: str, count: int, expires_at: float) -> None:
        self._unsaved_keys[key] = self._cache(key, (count, expires_at))
        if self._save_timer is None:
            self._save_timer = asyncio.get_running_loop().call_later(_SAVE_AFTER_S, self._save)

    def _run(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"the fast state failed: {error}") from None

    def _require_working(self) -> None:
        """While saving fails, nothing more is taken in, so what is unsaved cannot pile up."""
        if self._failure:
            self._save()
        if self._failure:
            raise Unavailable(f"the fast state failed: {self._failure}")

    def _save(self) -> None:
        if self._save_timer:
            self._save_timer.cancel()
        self._save_timer = None
        keys = [(key, *state) for key, state in self._unsaved_keys.items()]
        fields = [(*pair, key) for key, new in self._unsaved_fields.items() for pair in new.items()]
        try:
            with self._db:
                self._db.execute("BEGIN")
                self._db.executemany(_SET_KEY, keys)
                self._db.executemany(_SET_FIELD, fields)
        except sqlite3.Error as error:
            if not self._failure:
                log(logging.ERROR, "fast_state_not_saved", cause=str(error))
            self._failure = str(error)
        else:
            self._failure = None
            self._unsaved_keys.clear()
            self._unsaved_fields.clear()
