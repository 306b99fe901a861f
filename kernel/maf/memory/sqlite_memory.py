"""Memory in SQLite, ranked by full-text search or by embeddings."""

from __future__ import annotations

import math
import sqlite3
import time
from array import array
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller, mul
from pathlib import Path

from maf import jsontext
from maf.contracts import MemoryItem, MemoryQuery
from maf.memory.terms import search_terms
from maf.stores.sqlite import Database, Transactions

Embed = Callable[[Sequence[str]], Awaitable[Sequence[Sequence[float]]]]

MAX_QUERY_TERMS = 200

_MIN_STRENGTH = 0.1
_EMBEDDING_BATCH_SIZE = 64
MIGRATIONS = (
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
    return Database(path, MIGRATIONS, durable=False)


@dataclass(frozen=True)
class SqliteMemory:
    """A MemoryStore with decay.

    An item's strength is 1 + hits, and halves with each half-life since it was last used.
    """

    db: Transactions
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
            words = " ".join(search_terms(item.content))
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
        limit = max(query.top_k, 0)
        if not query.query.strip():
            sql = "SELECT id FROM items WHERE scope = ? ORDER BY used_at DESC, id DESC LIMIT ?"
            ids = [row for (row,) in await self.db.rows(sql, self.scope, limit)]
        elif self.embed:
            ids = (await self._search_by_embedding(self.embed, query.query))[:limit]
        else:
            ids = await self._search_full_text(query.query, limit)
        return await self.db.run(
            lambda db: [item for row in ids for item in self._record_hit(db, row)]
        )

    async def delete(self, key: str) -> None:
        await self.db.rows("DELETE FROM items WHERE scope = ? AND key = ?", self.scope, key)

    def _times(self, hits: int) -> tuple[float, float | None]:
        now, halvings = time.time(), math.log2((1 + hits) / _MIN_STRENGTH)
        return now, now + halvings * self.half_life_s if self.half_life_s else None

    def _record_hit(self, db: sqlite3.Connection, row: int) -> list[MemoryItem]:
        sql = "SELECT key, content, metadata, hits + 1 FROM items WHERE id = ? AND scope = ?"
        if (found := db.execute(sql, (row, self.scope)).fetchone()) is None:
            return []
        key, content, metadata, hits = found
        sql = "UPDATE items SET hits = ?, used_at = ?, fades_at = ? WHERE id = ?"
        db.execute(sql, (hits, *self._times(hits), row))
        return [MemoryItem(key, content, jsontext.loads(metadata), hits)]

    async def _search_full_text(self, text: str, limit: int) -> list[int]:
        if not (terms := list(dict.fromkeys(search_terms(text)))[:MAX_QUERY_TERMS]):
            return []
        # A term has only letters and digits, so in quotes it cannot be an FTS5 operator.
        match = f'scope:"{self.scope}" AND words:("' + '" OR "'.join(terms) + '")'
        sql = "SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY bm25(terms, 0, 1) LIMIT ?"
        return [row for (row,) in await self.db.rows(sql, match, limit)]

    async def _search_by_embedding(self, embed: Embed, text: str) -> list[int]:
        """Rank by cosine similarity.

        Items are embedded on first search, so changing the model needs no migration.
        """
        missing = "SELECT id, content FROM items WHERE scope = ? AND embedder IS NOT ? LIMIT ?"
        keep = "UPDATE items SET embedder = ?, vector = ? WHERE id = ? AND content = ?"
        while rows := await self.db.rows(missing, self.scope, self.embedder, _EMBEDDING_BATCH_SIZE):
            vectors = await embed([content for _, content in rows])
            values = [
                (self.embedder, _normalized(vector).tobytes(), *row)
                for row, vector in zip(rows, vectors, strict=True)
            ]
            await self.db.run(methodcaller("executemany", keep, values))
        if not await self.db.rows("SELECT 1 FROM items WHERE scope = ? LIMIT 1", self.scope):
            return []
        wanted = _normalized((await embed([text]))[0])

        def rank(db: sqlite3.Connection) -> list[int]:
            sql = "SELECT id, vector FROM items WHERE scope = ? AND embedder = ?"
            stored = db.execute(sql, (self.scope, self.embedder))
            scores = {row: sum(map(mul, wanted, array("f", vector))) for row, vector in stored}
            return sorted((row for row in scores if scores[row] > 0), key=lambda row: -scores[row])

        return await self.db.run(rank)


def _normalized(vector: Sequence[float]) -> array[float]:
    length = math.hypot(*vector) or 1
    return array("f", (part / length for part in vector))
