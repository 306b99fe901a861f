"""Reads what processes and stores have used."""

from __future__ import annotations

import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from testbed import servers

_SYNCS = 200
_PAGE = bytes(4096)


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _over_family(process: psutil.Process, read: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            total += read(member)
    return total


def cpu_s(process: psutil.Process) -> float:
    """User and system time, with that of its descendants, both living and ended."""
    return _over_family(process, lambda member: sum(member.cpu_times()[:4]))


def resident_mb(process: psutil.Process) -> float:
    """Of a descendant, only the pages that it shares with no other process count."""

    def resident(member: psutil.Process) -> float:
        return member.memory_info().rss if member == process else member.memory_full_info().uss

    return _over_family(process, resident) / 1e6


def open_files(process: psutil.Process) -> int:
    return int(_over_family(process, psutil.Process.num_fds))


def sqlite_bytes(file: Path) -> int:
    """Counts pages, since the file lags behind its write-ahead log, which is reused."""
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as db:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(db.execute(query).fetchone()[0])


def postgres_bytes(url: str) -> int:
    return int(servers.sql(url, "SELECT pg_database_size(current_database())"))


def redis_figure(redis: servers.Redis, name: str) -> int:
    return int(dict(line.partition(":")[::2] for line in redis.cli("info").splitlines())[name])


def sync_ms(folder: Path) -> float:
    """The median time to append a page to a file and make it durable."""
    sync = getattr(os, "fdatasync", os.fsync)
    times = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(_SYNCS):
            started = time.perf_counter()
            file.write(_PAGE)
            sync(file.fileno())
            times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000
