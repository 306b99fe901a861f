"""Finds the primary among the listed hosts, and keeps a process's sessions on that one server."""

from __future__ import annotations

import asyncio
import socket
import ssl
from typing import Any, NamedTuple

import asyncpg

from maf_gateway.errors import Unavailable
from maf_gateway.stores.postgres_target import Host, Target
from maf_gateway.stores.postgres_url import invalid

FAILURES = (
    OSError,
    Unavailable,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)

_HEAD_START_S = 0.25

# These are set after connecting, since PgBouncer refuses them as start-up parameters.
_SESSION = {
    # The commit function must see what others committed while it waited for its locks.
    "default_transaction_isolation": "read committed",
    # Only a warning tells that a commit stopped waiting for the standby.
    "client_min_messages": "warning",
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
    "WHERE current_setting('synchronous_commit') IN ('off', 'local')"
)
# A standby's transactions are all read-only. Its start time tells one server from another, even
# behind one address.
_IDENTIFY = "SELECT current_setting('transaction_read_only') = 'off', pg_postmaster_start_time()"

_CAUSES = {
    TimeoutError: "no answer in time",
    ConnectionRefusedError: "the connection was refused",
    socket.gaierror: "the host's name was not found",
    ssl.SSLCertVerificationError: "its certificate was not accepted",
    FileNotFoundError: "a certificate, key or socket file is missing",
}


class _Session(NamedTuple):
    db: asyncpg.Connection[Any]
    host: Host
    writable: bool
    server: object


class Database:
    """With `read_only`, a standby serves if it is asked for or if no primary answers."""

    def __init__(self, url: str, *, read_only: bool = False) -> None:
        self._target = Target(url)
        attrs = self._target.session_attrs
        if self._target.wants_standby and not read_only:
            raise invalid("a gateway writes, so target_session_attrs must allow the primary.")
        self._takes_either = read_only and attrs in ("any", "prefer-standby")
        self._hosts = list(self._target.hosts)
        self._sessions: list[_Session] = []

    async def connect(self, statement_timeout_s: float) -> asyncpg.Connection[Any]:
        session = await self._find(statement_timeout_s)
        self._hosts.sort(key=lambda host: host != session.host)
        # A session that stayed on the old server would read stale rows, and miss the locks that
        # are held on the new one. If that server is frozen, this also ends a long search's wait.
        for other in self._sessions:
            if other.server != session.server:
                other.db.terminate()
        self._sessions = [*(s for s in self._sessions if not s.db.is_closed()), session]
        return session.db

    def try_last(self, db: asyncpg.Connection[Any]) -> None:
        """Try this session's host last. A replaced primary may still accept connections."""
        for session in self._sessions:
            if session.db is db:
                self._hosts.sort(key=session.host.__eq__)

    async def _find(self, statement_timeout_s: float) -> _Session:
        """Each host has a head start on the next, so one that hangs hides no other."""
        waiting = list(self._hosts)
        attempts: dict[asyncio.Task[_Session], Host] = {}
        pending: set[asyncio.Task[_Session]] = set()
        chosen = None
        try:
            while (waiting or pending) and not chosen:
                if waiting:
                    attempt = asyncio.create_task(self._open(waiting[0], statement_timeout_s))
                    attempts[attempt] = waiting.pop(0)
                    pending.add(attempt)
                _, pending = await asyncio.wait(
                    pending,
                    timeout=_HEAD_START_S if waiting else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                fitting = (s for s in _opened(attempts) if s.writable != self._target.wants_standby)
                chosen = next(fitting, None)
            if self._takes_either and not chosen:
                chosen = next(iter(_opened(attempts)), None)
            if not chosen:
                raise Unavailable(self._why_none(attempts))
            return chosen
        finally:
            for attempt in attempts:
                attempt.cancel()
            for session in _opened(attempts):
                if session is not chosen:
                    session.db.terminate()

    async def _open(self, host: Host, statement_timeout_s: float) -> _Session:
        settings = _SESSION | {"statement_timeout": f"{statement_timeout_s * 1000:.0f}"}
        async with asyncio.timeout(self._target.connect_timeout_s):
            db = await self._target.connect(host)
            try:
                await db.execute(_SET_UP, list(settings), list(settings.values()))
                return _Session(db, host, *(await db.fetch(_IDENTIFY))[0])
            except BaseException:
                db.terminate()
                raise

    def _why_none(self, attempts: dict[asyncio.Task[_Session], Host]) -> str:
        """Hosts are numbered, since in a mistyped URL a host can be part of the password."""
        unfit = "it is not a standby" if self._target.wants_standby else "it is read-only"
        errors = {host: attempt.exception() for attempt, host in attempts.items()}
        causes = [cause(e) if (e := errors[host]) else unfit for host in self._target.hosts]
        if len(set(causes)) == 1:
            return causes[0]
        return "; ".join(f"host {number}: {text}" for number, text in enumerate(causes, 1))


def _opened(attempts: dict[asyncio.Task[_Session], Host]) -> list[_Session]:
    return [a.result() for a in attempts if a.done() and not a.cancelled() and not a.exception()]


def cause(error: BaseException) -> str:
    """A client's own messages can quote the URL, and a server's details can quote a row."""
    if isinstance(error, asyncpg.PostgresError) and error.message:
        return str(error.message)
    # asyncpg's complaints are about TLS settings, since the URL that it gets is well formed.
    if isinstance(error, Unavailable | asyncpg.ClientConfigurationError):
        return str(error).partition("\n")[0]
    known = (text for kind, text in _CAUSES.items() if isinstance(error, kind))
    return next(known, type(error).__name__)
