"""Memory in SQLite, ranked by full-text search or by embeddings."""

from __future__ import annotations

import math
import sqlite3
import time
from array import array
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from operator import mul
from pathlib import Path

from maf import jsontext
from maf.contracts import MemoryItem, MemoryQuery
from maf.memory.terms import terms_in
from maf.stores.sqlite import Database

Embed = Callable[[Sequence[str]], Awaitable[Sequence[Sequence[float]]]]

MAX_QUERY_TERMS = 200

_FORGOTTEN_BELOW = 0.1
_EMBEDDED_AT_ONCE = 64
_MIGRATIONS = (
    (
        """CREATE TABLE items (
            id INTEGER PRIMARY KEY, scope TEXT NOT NULL, key TEXT NOT NULL, content TEXT NOT NULL,
            metadata TEXT NOT NULL, hits INTEGER NOT NULL, used_at REAL NOT NULL, fades_at REAL,
            embedder TEXT, vector BLOB, UNIQUE (scope, key)
        )""",
        "CREATE INDEX items_by_fading ON items (fades_at)",
        "CREATE VIRTUAL TABLE terms USING fts5(scope, words, tokenize='porter unicode61')",
        """CREATE TRIGGER forgotten AFTER DELETE ON items BEGIN
            DELETE FROM terms WHERE rowid = old.id;
        END""",
    ),
)


def open_memory(path: Path) -> Database:
    return Database(path, _MIGRATIONS, durable=False)


@dataclass(frozen=True)
class SqliteMemory:
    """An item's strength is 1 + hits, halved for each half-life since it was last used."""

    db: Database
    scope: str
    half_life_s: float | None
    max_items: int
    embed: Embed | None = None
    embedder: str = ""

    async def write(self, item: MemoryItem) -> None:
        def store(db: sqlite3.Connection) -> None:
            gone = "DELETE FROM items WHERE scope = ? AND key = ? RETURNING hits"
            hits = max([item.hits, *(old for (old,) in db.execute(gone, (self.scope, item.key)))])
            values = (item.content, jsontext.dumps(item.metadata), hits, *self._times(hits))
            row = db.execute(
                "INSERT INTO items (scope, key, content, metadata, hits, used_at, fades_at) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (self.scope, item.key, *values),
            ).lastrowid
            words = " ".join(terms_in(item.content))
            db.execute(
                "INSERT INTO terms (rowid, scope, words) VALUES (?, ?, ?)", (row, self.scope, words)
            )
            db.execute(
                "DELETE FROM items WHERE id IN (SELECT id FROM items WHERE scope = ? AND id != ? "
                "ORDER BY fades_at DESC, used_at DESC LIMIT -1 OFFSET ?)",
                (self.scope, row, self.max_items - 1),
            )

        await self.db.run(store)

    async def read(self, query: MemoryQuery) -> list[MemoryItem]:
        await self.db.rows("DELETE FROM items WHERE fades_at <= ?", time.time())
        most = max(query.top_k, 0)
        if not query.query.strip():
            sql = "SELECT id FROM items WHERE scope = ? ORDER BY used_at DESC, id DESC LIMIT ?"
            ids = [row for (row,) in await self.db.rows(sql, self.scope, most)]
        elif self.embed:
            ids = (await self._by_meaning(self.embed, query.query))[:most]
        else:
            ids = await self._by_words(query.query, most)
        return await self.db.run(lambda db: [item for row in ids for item in self._hit(db, row)])

    async def delete(self, key: str) -> None:
        await self.db.rows("DELETE FROM items WHERE scope = ? AND key = ?", self.scope, key)

    def _times(self, hits: int) -> tuple[float, float | None]:
        now, halvings = time.time(), math.log2((1 + hits) / _FORGOTTEN_BELOW)
        return now, now + halvings * self.half_life_s if self.half_life_s else None

    def _hit(self, db: sqlite3.Connection, row: int) -> list[MemoryItem]:
        sql = "SELECT key, content, metadata, hits + 1 FROM items WHERE id = ? AND scope = ?"
        if (found := db.execute(sql, (row, self.scope)).fetchone()) is None:
            return []
        key, content, metadata, hits = found
        sql = "UPDATE items SET hits = ?, used_at = ?, fades_at = ? WHERE id = ?"
        db.execute(sql, (hits, *self._times(hits), row))
        return [MemoryItem(key, content, jsontext.loads(metadata), hits)]

    async def _by_words(self, text: str, most: int) -> list[int]:
        if not (terms := list(dict.fromkeys(terms_in(text)))[:MAX_QUERY_TERMS]):
            return []
        # A term has letters and digits alone, so in quotes it is never an operator.
        match = f'scope:"{self.scope}" AND words:("' + '" OR "'.join(terms) + '")'
        sql = "SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY bm25(terms, 0, 1) LIMIT ?"
        return [row for (row,) in await self.db.rows(sql, match, most)]

    async def _by_meaning(self, embed: Embed, text: str) -> list[int]:
        """Items are embedded when they are first searched, so a new model needs no migration."""
        missing = "SELECT id, content FROM items WHERE scope = ? AND embedder IS NOT ? LIMIT ?"
        keep = "UPDATE items SET embedder = ?, vector = ? WHERE id = ? AND content = ?"
        while rows := await self.db.rows(missing, self.scope, self.embedder, _EMBEDDED_AT_ONCE):
            vectors = await embed([content for _, content in rows])
            for row, vector in zip(rows, vectors, strict=True):
                await self.db.rows(keep, self.embedder, _unit(vector).tobytes(), *row)
        wanted = _unit((await embed([text]))[0])

        def rank(db: sqlite3.Connection) -> list[int]:
            sql = "SELECT id, vector FROM items WHERE scope = ? AND embedder = ?"
            stored = db.execute(sql, (self.scope, self.embedder))
            scores = {row: sum(map(mul, wanted, array("f", vector))) for row, vector in stored}
            return sorted((row for row in scores if scores[row] > 0), key=lambda row: -scores[row])

        return await self.db.run(rank)


def _unit(vector: Sequence[float]) -> array[float]:
    length = math.hypot(*vector) or 1
    return array("f", (part / length for part in vector))
