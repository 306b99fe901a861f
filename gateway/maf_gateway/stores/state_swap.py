"""Replaces the files of a state folder as one step. The folder itself may be a mount point.

The new files are prepared in a draft, and one rename makes the draft the pending restore. Before
that rename nothing has changed. After it, no gateway starts until `finish` has moved every file.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from maf_gateway.stores.files import sync
from maf_gateway.stores.sqlite import PENDING_RESTORE

_DRAFT, _NEW = "restore-draft", "new"
# A journal that stayed behind would be applied to the new database.
_SUFFIXES = ("", "-wal", "-shm", "-journal")


@contextmanager
def drafting(state: Path) -> Iterator[Path]:
    """Gives the folder for the new files. If the block succeeds, the restore is pending."""
    draft = state / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        (draft / _NEW).mkdir()
        yield draft / _NEW
        for path in (*(draft / _NEW).iterdir(), draft / _NEW, draft):
            sync(path)
        draft.rename(state / PENDING_RESTORE)
        sync(state)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def is_pending(state: Path) -> bool:
    return (state / PENDING_RESTORE).exists()


def finish(state: Path) -> Path | None:
    """Safe to run again after a crash. Returns the folder of the replaced files, if any."""
    pending = state / PENDING_RESTORE
    if (new := pending / _NEW).exists():
        for file in sorted(new.iterdir()):
            for old in (state / (file.name + suffix) for suffix in _SUFFIXES):
                if old.exists():
                    old.rename(pending / old.name)
            sync(pending)
            file.rename(state / file.name)
            sync(state)
        new.rmdir()
    kept = None
    if any(pending.iterdir()):
        kept = pending.rename(state / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    else:
        pending.rmdir()
    sync(state)
    return kept
