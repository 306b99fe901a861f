"""A connection to PostgreSQL that opens on demand, and is dropped at the first sign of trouble."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

import asyncpg

from maf_gateway.errors import Rejected, SetupError, Unavailable
from maf_gateway.stores.backend import require_known_format
from maf_gateway.stores.postgres_primary import FAILURES, Database, cause

_RECONNECT_S = 4
_MIGRATE_S = 600
_MIGRATION_LOCK = 0x6D61_6630


class Connection:
    def __init__(self, database: Database, timeout_s: float) -> None:
        self._database = database
        self._timeout_s = timeout_s
        self._lock = asyncio.Lock()
        self._open: asyncpg.Connection[Any] | None = None
        self._held: set[str] = set()
        self._unreplicated = False
        self.sessions = 0
        """How many times it has connected."""

    @property
    def held(self) -> set[str]:
        """Names that the caller has locked in this session. They go when the session does."""
        if self._open is None or self._open.is_closed():
            self._held.clear()
        return self._held

    async def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            async with asyncio.timeout(self._timeout_s), self._lock:
                try:
                    rows = await (await self._connected()).fetch(sql, *values)
                    if self._unreplicated:
                        raise Unavailable("the standby did not confirm a commit")
                except BaseException as error:
                    if _is_rejection(error):
                        raise Rejected(
                            f"PostgreSQL rejected a record: {type(error).__name__}"
                        ) from None
                    if self._open:
                        self._database.try_last(self._open)
                    self.close()
                    raise
                return rows
        except Rejected:
            raise
        except FAILURES as error:
            raise Unavailable(f"PostgreSQL failed: {cause(error)}") from None

    async def value(self, sql: str, *values: object) -> Any:
        return (await self.rows(sql, *values))[0][0]

    def close(self) -> None:
        if self._open:
            self._open.terminate()
        self._open = None

    async def _connected(self) -> asyncpg.Connection[Any]:
        if self._open is None or self._open.is_closed():
            self._held.clear()
            async with asyncio.timeout(_RECONNECT_S):
                self._open = await self._database.connect(self._timeout_s)
            self._unreplicated = False
            self.sessions += 1
            self._open.add_log_listener(self._on_notice)
        return self._open

    def _on_notice(self, _: object, notice: asyncpg.PostgresLogMessage) -> None:
        """A commit whose wait for the standby is cancelled succeeds, with only a warning.

        The warning's text may be translated. It arrives, and this runs, before the result does.
        """
        if notice.as_dict().get("server_source_function") == "SyncRepWaitForLSN":
            self._unreplicated = True


def _is_rejection(error: BaseException) -> bool:
    """Bad data, a constraint, a limit or a trigger's error. The session keeps its locks."""
    state = error.sqlstate if isinstance(error, asyncpg.PostgresError) else ""
    # A unique violation means that the chain has moved, which is no one record's doing.
    return state.startswith(("22", "23", "54", "P0")) and state != "23505"


async def prepare_schema(database: Database, migrations: Sequence[str], *, migrate: bool) -> int:
    """Check the schema's version, bring it up to date if asked, and return it."""
    try:
        db = await database.connect(_MIGRATE_S)
        try:
            return await _migrate(db, migrations if migrate else (), len(migrations))
        finally:
            db.terminate()
    except FAILURES as error:
        raise SetupError(
            f"Cannot use PostgreSQL: {cause(error)}. Check --postgres, that the server is up, and "
            "that the user may create tables in its database."
        ) from None


async def has_only_async_standbys(database: Database) -> bool:
    connection = Connection(database, _RECONNECT_S)
    sql = (
        "SELECT current_setting('synchronous_standby_names') = '' AND EXISTS "
        "(SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL)"
    )
    try:
        return bool(await connection.value(sql))
    finally:
        connection.close()


async def _migrate(db: asyncpg.Connection[Any], migrations: Sequence[str], known: int) -> int:
    if db.get_settings().server_encoding not in ("UTF8", "SQL_ASCII"):
        raise SetupError("The PostgreSQL database must be created with ENCODING 'UTF8'.")
    async with db.transaction():
        # Of replicas that start together, one migrates and the rest find it done.
        await db.execute("SELECT pg_advisory_xact_lock($1, 0)", _MIGRATION_LOCK)
        version = 0
        if await db.fetchval("SELECT to_regclass('maf_format') IS NOT NULL"):
            version = await db.fetchval("SELECT version FROM maf_format")
        require_known_format("The PostgreSQL ledger", version, known)
        for script in migrations[version:]:
            version += 1
            await db.execute(script)
            await db.execute("UPDATE maf_format SET version = $1", version)
    return version
