"""What an erasure has found so far."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from typing import Literal

import msgspec


class Counts(msgspec.Struct):
    records: int = 0
    vault_entries: int = 0
    masked_reads: int = 0
    trusted_values: int = 0
    stored_results: int = 0
    rollback_data: int = 0
    approvals: int = 0
    stored_responses: int = 0
    workspaces: int = 0
    notices: int = 0
    """Queued webhook events, listed unknown outcomes, revocations and kill switches' reasons."""


class Report(msgspec.Struct):
    status: Literal["planned", "complete", "partial"]
    call_id: str
    found: Counts = msgspec.field(default_factory=Counts)
    tools: dict[str, int] = {}
    """How many of the records belong to each tool, model or kind of action."""
    open_approvals: int = 0
    """Those of the approvals that could still be given or used, and that erasing ends."""
    unverified: int = 0
    """Records that hold the value or cannot be read, and are kept as evidence of damage."""
    unreadable: int = 0
    """Entries that are sealed with a secret that is not listed."""
    undecided: int = 0
    """Records with `lineage_partial` whose placeholders cannot be compared with the value."""
    compacted: bool = False
    """The stores' files no longer hold the old bytes."""


class CallIds:
    """Kept in a temporary database, so that memory does not grow with the audit."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE calls (id TEXT PRIMARY KEY) WITHOUT ROWID")

    def add(self, ids: Iterable[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO calls VALUES (?)", zip(ids))

    def __contains__(self, call_id: object) -> bool:
        return bool(self._db.execute("SELECT 1 FROM calls WHERE id = ?", [call_id]).fetchone())

    def close(self) -> None:
        self._db.close()
