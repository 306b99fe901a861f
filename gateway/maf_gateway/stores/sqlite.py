"""What the two embedded stores share: the state folder, and versioned SQLite files."""

from __future__ import annotations

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from maf_gateway.errors import SetupError
from maf_gateway.stores.backend import require_known_format

PENDING_RESTORE = "restore-pending"


def lock_folder(state: Path) -> IO[str]:
    """Keep other gateways out until the file is closed or this process dies."""
    busy = (
        f"Another gateway is using the state folder {state}. Stop it, choose another "
        "--state, or run replicas on shared stores with --redis and --postgres."
    )
    lock = _lock(state, busy)
    try:
        _require_no_pending_restore(state)
    except SetupError:
        lock.close()
        raise
    return lock


@contextmanager
def reading_folder(state: Path) -> Iterator[None]:
    """Keeps a restore out, or the reader would go on reading files that have been replaced."""
    with _lock_readers(state, fcntl.LOCK_SH, f"{state} is being restored."):
        _require_no_pending_restore(state)
        yield


@contextmanager
def lock_for_restore(state: Path) -> Iterator[None]:
    reader = f"A command such as `audit export` or `backup` is reading {state}. Stop it first."
    with (
        _lock(state, f"A gateway is using the state folder {state}. Stop it first."),
        _lock_readers(state, fcntl.LOCK_EX, reader),
    ):
        yield


def _require_no_pending_restore(state: Path) -> None:
    if (state / PENDING_RESTORE).exists():
        raise SetupError(f"A restore of {state} was interrupted. Run `maf-gateway restore` again.")


@contextmanager
def _lock_readers(state: Path, kind: int, busy: str) -> Iterator[None]:
    """The lock is on the folder itself, so a reader creates no file."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, folder := os.open(state, os.O_RDONLY))
            fcntl.flock(folder, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(busy) from None
        except OSError as error:
            raise SetupError(f"Cannot use {state} as the state folder: {error.strerror}.") from None
        yield


def _lock(state: Path, busy: str) -> IO[str]:
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("a")
    except OSError as error:
        raise SetupError(f"Cannot use {state} as the state folder: {error.strerror}.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise SetupError(busy) from None
    return lock


def connect(
    path: Path, migrations: Sequence[str], *, synchronous: str, migrate: bool = True
) -> sqlite3.Connection:
    """Open a database whose `user_version` counts the migrations that it has had."""
    try:
        if migrate and not path.exists():
            path.touch(mode=0o600)
        db = sqlite3.connect(
            f"{path.resolve().as_uri()}?mode=rw",
            uri=True,
            timeout=1,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=24,
        )
        (version,) = db.execute("PRAGMA user_version").fetchone()
        require_known_format(str(path), version, len(migrations))
        db.execute(f"PRAGMA synchronous = {synchronous}")
        db.execute("PRAGMA secure_delete = ON")
        if migrate:
            db.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(migrations[version:], version + 1):
                db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Cannot open {path}: {error}.") from None
    return db


def compact(db: sqlite3.Connection, most_bytes: int) -> bool:
    """Rebuilds the file and empties its WAL. False if either may still hold deleted data.

    `secure_delete` misses the stale copies that a page split leaves. A rebuild blocks every write,
    so a file that is larger than `most_bytes` is spared it.
    """
    (size,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    is_rebuilt = False
    # A rebuild needs room for a copy, in the temporary folder and in the WAL.
    with suppress(sqlite3.OperationalError):
        if size <= most_bytes:
            db.execute("VACUUM")
            is_rebuilt = True
    is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    return is_rebuilt and not is_busy


def marks(count: int, mark: str = "?") -> str:
    return ",".join([mark] * count)
