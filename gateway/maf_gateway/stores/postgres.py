"""A connection to PostgreSQL that opens on demand, and is dropped at the first sign of trouble."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

import asyncpg

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores.backend import require_known_format

_CONNECT_S = 3
_MIGRATE_S = 600
_MIGRATION_LOCK = 0x6D61_6630

# These are set after connecting, since PgBouncer refuses them as start-up parameters.
_SESSION = {
    # The commit function must see what others committed while it waited for its locks.
    "default_transaction_isolation": "read committed",
    # Compiling a search would take longer than running it.
    "jit": "off",
    # The server then frees a vanished replica's locks within about 15 s.
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
}
_SET_UP = (
    "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) AS s(name, value) "
    "UNION ALL SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)
_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Connection:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url = url
        self._timeout_s = timeout_s
        self._turn = asyncio.Lock()
        self._open: asyncpg.Connection[Any] | None = None
        self._held: set[str] = set()

    @property
    def held(self) -> set[str]:
        """Names that the caller has locked in this session. They go when the session does."""
        if self._open is None or self._open.is_closed():
            self._held.clear()
        return self._held

    async def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            async with asyncio.timeout(self._timeout_s), self._turn:
                try:
                    return await (await self._connected()).fetch(sql, *values)
                except BaseException:
                    self.close()
                    raise
        except _FAILURES as error:
            raise Unavailable(f"PostgreSQL failed: {_cause(error)}") from None

    async def value(self, sql: str, *values: object) -> Any:
        return (await self.rows(sql, *values))[0][0]

    def close(self) -> None:
        if self._open:
            self._open.terminate()
        self._open = None

    async def _connected(self) -> asyncpg.Connection[Any]:
        if self._open is None or self._open.is_closed():
            self._held.clear()
            self._open = await _connect(self._url, self._timeout_s)
        return self._open


async def prepare_schema(url: str, migrations: Sequence[str], *, migrate: bool) -> int:
    """Check the schema's version, bring it up to date if asked, and return it."""
    try:
        db = await _connect(url, _MIGRATE_S)
        try:
            return await _migrate(db, migrations if migrate else (), len(migrations))
        finally:
            db.terminate()
    except (asyncpg.ClientConfigurationError, ValueError):
        raise SetupError(
            "--postgres is not a valid URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "and percent-encode any of @ / : ? # in the password."
        ) from None
    except _FAILURES as error:
        raise SetupError(
            f"Cannot use PostgreSQL: {_cause(error)}. Check --postgres, that the server is up, and "
            "that the user may create tables in its database."
        ) from None


async def _connect(url: str, timeout_s: float) -> asyncpg.Connection[Any]:
    settings = _SESSION | {"statement_timeout": f"{timeout_s * 1000:.0f}"}
    named = {"application_name": "maf-gateway"}
    db = await asyncpg.connect(url, timeout=_CONNECT_S, server_settings=named)
    try:
        await db.execute(_SET_UP, list(settings), list(settings.values()))
    except BaseException:
        db.terminate()
        raise
    return db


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


def _cause(error: BaseException) -> str:
    """A client's own messages can quote the URL, and a server's details can quote a row."""
    if isinstance(error, asyncpg.PostgresError) and error.message:
        return str(error.message)
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    return type(error).__name__
