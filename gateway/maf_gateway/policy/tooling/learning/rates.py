"""Learns each tool's and model's `rate_limit` from its busiest agent."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from maf_gateway.audit.record import AuditRecord
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.tooling.learning.changes import Change, Settings, counted
from maf_gateway.policy.tooling.simulation.traffic import admitted

_DAY_S = 86400
_LOWEST_LIMIT = 10
# Each window, with the time for which a tool must have been watched to know its busiest one.
_WINDOWS = {"minute": (60, 0), "hour": (3600, _DAY_S), "day": (_DAY_S, 7 * _DAY_S)}


class Rates:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute("CREATE TABLE rates (tool, agent, second)")

    def note(self, record: AuditRecord) -> None:
        row = record.tool, record.agent, int(admitted(record))
        self._db.execute("INSERT INTO rates VALUES (?, ?, ?)", row)

    def changes(self, policy: Policy, settings: Settings) -> Iterator[Change]:
        rows = self._db.execute(
            "SELECT tool, agent, second, count(*) FROM rates GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"
        )
        for name, of_tool in groupby(rows, itemgetter(0)):
            peaks = _Peaks()
            for _, of_agent in groupby(of_tool, itemgetter(1)):
                peaks.add(row[2:] for row in of_agent)
            if peaks.calls >= settings.min_calls:
                yield from _changes(policy.tools_and_models[name], peaks, settings)


class _Peaks:
    def __init__(self) -> None:
        self.calls, self.first, self.last = 0, float("inf"), float("-inf")
        self.most = dict.fromkeys(_WINDOWS, 0)

    def add(self, seconds: Iterable[tuple[int, int]]) -> None:
        """One agent's calls in each second. A window can touch one second more than it is long."""
        recent = {name: deque[tuple[int, int]]() for name in _WINDOWS}
        totals = dict.fromkeys(_WINDOWS, 0)
        for entry in seconds:
            second, calls = entry
            self.calls += calls
            self.first, self.last = min(self.first, second), max(self.last, second)
            for name, (length, _) in _WINDOWS.items():
                (window := recent[name]).append(entry)
                totals[name] += calls
                while window[0][0] < second - length:
                    totals[name] -= window.popleft()[1]
                self.most[name] = max(self.most[name], totals[name])


def _changes(tool: Tool, peaks: _Peaks, settings: Settings) -> Iterator[Change]:
    limits = [*tool.spec.rate_limit.windows(), *tool.spec.total_rate_limit.windows()]
    for name, (length, watched_s) in _WINDOWS.items():
        limit = settings.limit_for(peaks.most[name], _LOWEST_LIMIT)
        is_implied = any(most * -(-length // seconds) <= limit for most, seconds in limits)
        if peaks.last - peaks.first >= watched_s and not is_implied:
            limits.append((limit, length))
            evidence = (
                f"Of {counted(peaks.calls, 'call')}, one agent made at most "
                f"{peaks.most[name]:,} in any {name}."
            )
            yield Change(*tool.at, {("rate_limit", f"calls_per_{name}"): limit}, [evidence])
