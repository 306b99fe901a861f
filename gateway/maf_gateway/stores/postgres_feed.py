"""Reads PostgreSQL's audit in the order of its ids, although commits land in another order."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from maf_gateway.errors import Unavailable
from maf_gateway.stores.postgres import Connection

_PATIENCE_S = 2
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.1

_IDS = "SELECT id FROM maf_audit WHERE id > $1 ORDER BY id LIMIT $2"
# A transaction takes this lock before it draws an id, and keeps it until its rows are visible.
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'maf_audit'::regclass AND mode = 'RowExclusiveLock' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
# A row can be visible before the standby has it, and a failover would then give its id to another.
# The message makes this statement wait for the standby as a write does, and needs no privilege.
_PAGE = """
    SELECT page.* FROM pg_logical_emit_message(true, 'maf', ''::text) LEFT JOIN (
        SELECT id, {} FROM maf_audit WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT $3
    ) AS page ON true ORDER BY id
"""


async def settled_rows(connection: Connection, columns: str, first: int, limit: int) -> list[Any]:
    """The row with id `first`, and up to `limit` more, among which no other can still appear."""
    ids = [number for (number,) in await connection.rows(_IDS, first, limit)]
    session, last = connection.sessions, ids[-1] if ids else first
    # A missing id belongs to a commit that is under way, or to one that failed.
    if last - first > len(ids) and not await _writers_finish(connection):
        last = first + sum(number == first + count for count, number in enumerate(ids, 1))
        if last == first:
            raise Unavailable("an earlier commit to the audit has not finished")
    rows = await connection.rows(_PAGE.format(columns), first, last, limit + 1)
    if connection.sessions != session:
        raise Unavailable("the connection to PostgreSQL was lost")
    return [row for row in rows if row[0] is not None]


async def _writers_finish(connection: Connection) -> bool:
    """Waits for the transactions that are writing to the audit now, and holds none of them up."""
    deadline, pause = time.monotonic() + _PATIENCE_S, _FIRST_PAUSE_S
    writers = {name for (name,) in await connection.rows(_WRITERS)}
    while writers and time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_S)
        writers &= {name for (name,) in await connection.rows(_WRITERS)}
    return not writers
