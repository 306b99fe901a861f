"""Writes the audit feed to standard output, for `audit export`."""

from __future__ import annotations

import asyncio
import os
import signal
import stat
import sys
from contextlib import suppress
from pathlib import Path

from maf_gateway import jsondata
from maf_gateway.audit import feed
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores.backend import Backend
from maf_gateway.stores.files import replacing

_PAGE = 500
_POLL_S = 0.25
_RETRY_S = 1


def starting_cursor(after: str | None, file: Path | None) -> feed.Cursor | None:
    try:
        if after is None and file and file.exists():
            after = file.read_text(encoding="utf-8-sig")
        return feed.Cursor.parse(after) if after and after.strip() else None
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError:
        raise SetupError("--after and --cursor-file take a cursor of the audit feed.") from None


async def write_feed(
    backend: Backend, cursor: feed.Cursor | None, file: Path | None, *, follow: bool
) -> None:
    """A signal stops it between pages, so that the cursor's file matches the output."""
    stop, saved, outage = asyncio.Event(), None, None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    if file:
        _save(file, cursor)  # If the file cannot be written, nothing is exported.
    while not stop.is_set():
        try:
            page = await feed.read(backend, cursor, _PAGE)
        except feed.Gap as gap:
            raise SetupError(f"{gap} To go on, run it once with: --after {gap.resume}") from None
        except Unavailable as error:
            if not follow:
                raise
            if outage != (outage := str(error)):
                print(f"Waiting for the ledger: {outage}.", file=sys.stderr)
            await _pause(stop, _RETRY_S)
            continue
        cursor, outage = page.next, None
        if page.links:
            _write(b"".join(jsondata.encode(record) + b"\n" for record in page.records))
        if file and cursor != saved:
            _save(file, saved := cursor)
        if not (page.links or follow):
            return
        await _pause(stop, 0 if page.is_full else _POLL_S)


def _write(lines: bytes) -> None:
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()
    # The records must reach the disk before the cursor that passes them does.
    if stat.S_ISREG(os.fstat(output := sys.stdout.fileno()).st_mode):
        os.fsync(output)


def _save(file: Path, cursor: feed.Cursor | None) -> None:
    try:
        with replacing(file) as draft:
            draft.write(f"{cursor or ''}\n".encode())
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}.") from None


async def _pause(stop: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
