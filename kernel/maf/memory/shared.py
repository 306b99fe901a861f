"""Memory in the state store. Each tier of each user is one small SQLite database, encrypted."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from maf.errors import InUse
from maf.memory.sqlite_memory import MIGRATIONS
from maf.stores.sqlite import migrate
from maf.stores.state import StoredValue

_T = TypeVar("_T")

# Its items fade by themselves, and a profile's never do.
_KEPT_S = 10 * 365 * 86400


@dataclass(frozen=True)
class SharedDatabase:
    stored: Callable[[], StoredValue[bytes]]

    async def run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """If another worker changed the database meanwhile, `work` runs again on its version."""
        while True:
            stored = self.stored()
            result, changed = await asyncio.to_thread(_apply, await stored.load(), work)
            with suppress(InUse):
                if changed:
                    await stored.save(changed, _KEPT_S)
                return result

    async def rows(self, sql: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())


def _apply(
    image: bytes | None, work: Callable[[sqlite3.Connection], _T]
) -> tuple[_T, bytes | None]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute("PRAGMA page_size = 1024")
        if image:
            db.deserialize(image)
        db.execute("PRAGMA secure_delete = ON")
        migrate(db, MIGRATIONS, "this memory")
        before, result = db.total_changes, work(db)
        return result, db.serialize() if db.total_changes > before else None
