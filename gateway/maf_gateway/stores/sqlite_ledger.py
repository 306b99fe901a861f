"""The embedded ledger's database: SQLite, synced to disk at each commit."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from maf_gateway.errors import Rejected, Unavailable
from maf_gateway.stores.backend import PRUNED_COUNT, PRUNED_THROUGH, Link, Plan
from maf_gateway.stores.compression import Codec
from maf_gateway.stores.sqlite import compact, connect, marks

_T = TypeVar("_T")

FILE = "ledger.sqlite3"
_TIMEOUT_S = 10
_MOST_REBUILT_BYTES = 128 * 2**20
_PAGES_A_MERGE = 200

# The terms are in a full-text index because it appends, where a B-tree on random fingerprints
# would rewrite a page for each. They enter it 128 records at a time, so that most commits sync
# none of its pages; a search reads the newest records one by one. A record with many terms enters
# at once, since a block of those would stall every call behind it.
MIGRATIONS = (
    """
    CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
    CREATE INDEX entries_by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY, chain TEXT NOT NULL, seq INTEGER NOT NULL, key_id TEXT NOT NULL,
        mac BLOB NOT NULL, terms TEXT NOT NULL, body TEXT NOT NULL, UNIQUE (chain, seq)
    );
    CREATE VIRTUAL TABLE audit_terms USING fts5(
        terms, content=audit, content_rowid=id, detail=none, columnsize=0, tokenize=ascii
    );
    CREATE TABLE audit_indexed AS SELECT 0 AS through;
    CREATE TRIGGER audit_added AFTER INSERT ON audit
    WHEN new.id % 128 = 0 OR length(new.terms) > 4096 BEGIN
        INSERT INTO audit_terms (rowid, terms)
            SELECT id, terms FROM audit WHERE id > (SELECT through FROM audit_indexed);
        UPDATE audit_indexed SET through = new.id;
    END;
    CREATE TRIGGER audit_pruned AFTER DELETE ON audit BEGIN
        INSERT INTO audit_terms (audit_terms, rowid, terms)
            SELECT 'delete', old.id, old.terms FROM audit_indexed WHERE old.id <= through;
        -- The ids of the newest records are used again once those are pruned.
        UPDATE audit_indexed SET through = min(through, (SELECT coalesce(max(id), 0) FROM audit));
    END
    """,
    # From here on a body may be compressed, which an earlier release must not try to read.
    "SELECT 1",
)

_LINK = "chain, seq, key_id, CAST(mac AS BLOB), audit.terms, CAST(body AS BLOB)"
_LIVE = "(expires_at IS NULL OR expires_at > ?)"
# SQLite would use the ids of pruned records again, and the feed's readers are past those.
_NEXT_ID = f"""1 + max(
    (SELECT coalesce(max(id), 0) FROM audit),
    coalesce((SELECT CAST(value AS INTEGER) FROM entries WHERE key = '{PRUNED_THROUGH}'), 0)
)"""


class _Connection:
    """A connection with a thread of its own."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._thread = ThreadPoolExecutor(1, "ledger")

    async def run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                return await asyncio.wrap_future(self._thread.submit(work, self._db))
        except (sqlite3.DataError, sqlite3.IntegrityError, OverflowError, UnicodeError) as error:
            raise Rejected(f"the ledger rejected a record: {type(error).__name__}") from None
        except (sqlite3.Error, TimeoutError) as error:
            raise Unavailable(f"the ledger failed: {str(error) or 'no answer in time'}") from None

    async def rows(self, sql: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())

    async def close(self) -> None:
        await self.run(sqlite3.Connection.close)
        self._thread.shutdown()


class SqliteLedger:
    def __init__(self, state: Path, *, migrate: bool = True) -> None:
        def open_connection() -> _Connection:
            return _Connection(
                connect(state / FILE, MIGRATIONS, synchronous="FULL", migrate=migrate)
            )

        self._writer = open_connection()
        self._reader = open_connection()
        # An auditor's long search must not keep a call's lookups waiting.
        self._searcher = open_connection()
        self._held: set[str] = set()
        self._codec = Codec()

    async def commit(self, plan: Plan) -> set[str]:
        # In the writer's thread, each record would cost another wait for the GIL.
        rows = [v for link in plan.links for v in (*link[:-1], self._codec.compress(link.body))]
        return await self._writer.run(lambda db: _commit(db, plan, rows))

    async def get(self, keys: Collection[str]) -> dict[str, bytes]:
        return await self._reader.run(lambda db: _get(db, keys))

    async def scan(self, prefix: str, after: str, limit: int) -> dict[str, bytes]:
        sql = f"SELECT key, value FROM entries WHERE key > ? AND key < ? AND {_LIVE} ORDER BY key"
        bounds = (max(prefix, after), prefix + "\x7f")
        return dict(await self._reader.rows(f"{sql} LIMIT ?", *bounds, time.time(), limit))

    async def chains(self) -> list[str]:
        return [name for (name,) in await self._searcher.rows("SELECT DISTINCT chain FROM audit")]

    async def links(self, chain: str, after: int, limit: int) -> list[Link]:
        sql = f"SELECT {_LINK} FROM audit WHERE chain = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [
            self._codec.link(row) for row in await self._searcher.rows(sql, chain, after, limit)
        ]

    async def search(
        self, terms: Sequence[str], before: int | None, limit: int
    ) -> list[tuple[int, Link]]:
        cursor = 2**63 - 1 if before is None else before
        if terms:
            rows = await self._searcher.run(lambda db: _search(db, terms, cursor, limit))
        else:
            sql = f"SELECT id, {_LINK} FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?"
            rows = await self._searcher.rows(sql, cursor, limit)
        return [(row[0], self._codec.link(row[1:])) for row in rows]

    async def follow(self, first: int, limit: int) -> list[tuple[int, Link]]:
        sql = f"SELECT id, {_LINK} FROM audit WHERE id >= ? ORDER BY id LIMIT ?"
        rows = await self._searcher.rows(sql, first, limit + 1)
        return [(row[0], self._codec.link(row[1:])) for row in rows]

    async def prune(self, chain: str, through: int) -> None:
        await self._writer.run(lambda db: _prune(db, chain, through))

    async def rewrite(self, links: Sequence[tuple[Link, Link]]) -> int:
        rows = [(old, new._replace(body=self._codec.compress(new.body))) for old, new in links]
        return await self._writer.run(lambda db: _rewrite(db, rows))

    async def expiry(self, key: str) -> float | None:
        rows = await self._reader.rows("SELECT expires_at FROM entries WHERE key = ?", key)
        return rows[0][0] if rows else None

    async def compact(self) -> bool:
        # The index keeps a deleted term until its segments are merged. Calls commit between steps.
        has_more = await self._writer.run(lambda db: _merge(db, -_PAGES_A_MERGE))
        while has_more:
            has_more = await self._writer.run(lambda db: _merge(db, _PAGES_A_MERGE))
        return await self._writer.run(lambda db: compact(db, _MOST_REBUILT_BYTES))

    async def sweep(self) -> int:
        sql = (
            "DELETE FROM entries WHERE rowid IN "
            "(SELECT rowid FROM entries WHERE expires_at <= ? LIMIT 1000)"
        )
        return await self._writer.run(lambda db: db.execute(sql, [time.time()]).rowcount)

    async def hold(self, name: str) -> bool:
        # The lock on the state folder leaves no other process to hold it.
        self._held.add(name)
        return True

    def holds(self, name: str) -> bool:
        return name in self._held

    async def is_held(self, name: str) -> bool:
        return self.holds(name)

    async def close(self) -> None:
        for connection in (self._searcher, self._reader, self._writer):
            await connection.close()


def _get(db: sqlite3.Connection, keys: Collection[str]) -> dict[str, bytes]:
    sql = f"SELECT key, value FROM entries WHERE key IN ({marks(len(keys))}) AND {_LIVE}"
    return dict(db.execute(sql, [*keys, time.time()]))


def _search(db: sqlite3.Connection, terms: Sequence[str], before: int, limit: int) -> list[Any]:
    db.execute("BEGIN")
    with db:
        newest = db.execute(
            f"SELECT id, {_LINK} FROM audit WHERE id > (SELECT through FROM audit_indexed) AND "
            + "instr(' ' || terms || ' ', ?) AND " * len(terms)
            + "id < ? ORDER BY id DESC LIMIT ?",
            [*(f" {term} " for term in terms), before, limit],
        ).fetchall()
        query = " ".join('"{}"'.format(term.replace('"', '""')) for term in terms)
        indexed = db.execute(
            f"SELECT id, {_LINK} FROM audit_terms JOIN audit ON id = audit_terms.rowid "
            "WHERE audit_terms MATCH ? AND audit_terms.rowid < ? "
            "ORDER BY audit_terms.rowid DESC LIMIT ?",
            [query, before, limit - len(newest)],
        ).fetchall()
    return newest + indexed


def _prune(db: sqlite3.Connection, chain: str, through: int) -> None:
    old = "FROM audit WHERE chain = ? AND seq <= ?"
    db.execute("BEGIN IMMEDIATE")
    with db:
        newest, count = db.execute(f"SELECT max(id), count(*) {old}", (chain, through)).fetchone()
        if not count:
            return
        db.execute(f"DELETE {old}", (chain, through))
        before = _get(db, [PRUNED_THROUGH, PRUNED_COUNT])
        totals = {
            PRUNED_THROUGH: max(newest, int(before.get(PRUNED_THROUGH, 0))),
            PRUNED_COUNT: count + int(before.get(PRUNED_COUNT, 0)),
        }
        rows = [(key, b"%d" % total) for key, total in totals.items()]
        db.executemany("REPLACE INTO entries VALUES (?, ?, NULL)", rows)


def _rewrite(db: sqlite3.Connection, links: Sequence[tuple[Link, Link]]) -> int:
    count = 0
    db.execute("BEGIN IMMEDIATE")
    with db:
        for old, new in links:
            for row, is_indexed in db.execute(
                "UPDATE audit SET key_id = ?, terms = ?, body = ? "
                "WHERE chain = ? AND seq = ? AND terms = ? "
                "RETURNING id, id <= (SELECT through FROM audit_indexed)",
                [new.key_id, new.terms, new.body, old.chain, old.seq, old.terms],
            ).fetchall():
                count += 1
                if is_indexed:
                    index = "INSERT INTO audit_terms (audit_terms, rowid, terms) VALUES (?, ?, ?)"
                    db.executemany(index, [("delete", row, old.terms), (None, row, new.terms)])
    return count


def _merge(db: sqlite3.Connection, pages: int) -> bool:
    """A negative count starts to merge all segments into one. False once nothing is left to do."""
    before = db.total_changes
    db.execute("INSERT INTO audit_terms (audit_terms, rank) VALUES ('merge', ?)", [pages])
    return db.total_changes - before > 1


def _commit(db: sqlite3.Connection, plan: Plan, links: Sequence[object]) -> set[str]:
    # One statement for many rows: each step of a statement waits its turn for the GIL.
    db.execute("BEGIN IMMEDIATE")
    with db:
        found = _get(db, plan.expected) if plan.expected else {}
        if differing := {key for key, value in plan.expected.items() if found.get(key) != value}:
            return differing
        if gone := [key for key, entry in plan.entries.items() if entry is None]:
            db.execute(f"DELETE FROM entries WHERE key IN ({marks(len(gone))})", gone)
        if kept := [(key, *entry) for key, entry in plan.entries.items() if entry]:
            db.execute(
                f"INSERT INTO entries VALUES {marks(len(kept), '(?,?,?)')} ON CONFLICT (key) "
                "DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at",
                [value for row in kept for value in row],
            )
        if plan.links:
            db.execute(
                "INSERT INTO audit (id, chain, seq, key_id, mac, terms, body) "
                f"VALUES ({_NEXT_ID},?,?,?,?,?,?)" + ",(NULL,?,?,?,?,?,?)" * (len(plan.links) - 1),
                links,
            )
    return set()
