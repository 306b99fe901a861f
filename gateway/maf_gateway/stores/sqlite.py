"""What the two embedded stores share: the state folder, and versioned SQLite files."""

from __future__ import annotations

import fcntl
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from maf_gateway.errors import SetupError
from maf_gateway.stores.backend import require_known_format


def lock_folder(state: Path) -> IO[str]:
    """Keep other gateways out until the file is closed or this process dies."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("a")
    except OSError as error:
        raise SetupError(f"Cannot use {state} as the state folder: {error.strerror}.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise SetupError(
            f"Another gateway is using the state folder {state}. Stop it, choose another "
            "--state, or run replicas on shared stores with --redis and --postgres."
        ) from None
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
        if migrate:
            db.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(migrations[version:], version + 1):
                db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Cannot open {path}: {error}.") from None
    return db


def marks(count: int, mark: str = "?") -> str:
    return ",".join([mark] * count)
