"""Counts of calls, alerts and spend over time, so that an overview need not read the audit.

Each replica counts in memory, and adds its counts to the ledger's every few seconds. A crash loses
those seconds, so the audit stays the authority.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from maf_gateway.audit import states
from maf_gateway.audit.record import AuditRecord
from maf_gateway.stores.ledger import Change, Ledger


class Period(NamedTuple):
    name: str
    bucket_s: int
    buckets: int
    bucket: str


PERIODS = {
    "hour": Period("1 hour", 300, 12, "5 minutes"),
    "day": Period("24 hours", 3600, 24, "1 hour"),
    "week": Period("7 days", 86400, 7, "1 day"),
    "month": Period("30 days", 86400, 30, "1 day"),
}

_KEPT = {period.bucket_s: period.buckets for period in PERIODS.values()}
_FINEST_S = min(_KEPT)

_Table = dict[str, dict[str, float]]


class Counts(msgspec.Struct):
    version: Literal[1] = 1
    endings: _Table = {}
    """By tool or model, and then by how its calls ended."""
    alerts: _Table = {}
    """By agent, and then by code."""
    spend: _Table = {}
    """By agent: its `tokens` and `cost`."""

    def add(self, other: Counts) -> None:
        for name in ("endings", "alerts", "spend"):
            for row, figures in getattr(other, name).items():
                _add(getattr(self, name), row, figures)


def _add(table: _Table, row: str, figures: Mapping[str, float]) -> None:
    own = table.setdefault(row, {})
    for name, figure in figures.items():
        own[name] = own.get(name, 0) + figure


class _Alike(NamedTuple):
    bucket: int
    agent: str | None
    tool: str
    code: str | None
    sent: bool
    status: int | None
    alert: bool


_decode = msgspec.json.Decoder(Counts).decode


class Statistics:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._flushing = ledger, asyncio.Lock()
        self._calls = Counter[tuple[object, ...]]()
        self._unsaved = defaultdict[int, Counts](Counts)

    def note(self, record: AuditRecord, tool: str) -> None:
        """This is on every call's path, so the rest of the work waits for the flush."""
        bucket, agent = int(time.time() // _FINEST_S), record.agent
        self._calls[
            bucket, agent, tool, record.code, record.sent, record.tool_status, record.alert
        ] += 1
        if record.tokens and agent:
            spent = {"tokens": record.tokens, "cost": record.cost or 0}
            _add(self._unsaved[bucket].spend, agent, spent)

    async def flush(self) -> None:
        async with self._flushing:
            self._sort_calls()
            unsaved, self._unsaved = self._unsaved, defaultdict(Counts)
            try:
                while unsaved and not await self._ledger.commit(None, await self._adding(unsaved)):
                    pass
            except BaseException:
                for bucket, counts in unsaved.items():
                    self._unsaved[bucket].add(counts)
                raise

    async def read(self, period: Period) -> dict[int, Counts]:
        """By the time at which each bucket starts, oldest first. The last is still filling."""
        await self.flush()
        last = int(time.time() // period.bucket_s)
        numbers = range(last - period.buckets + 1, last + 1)
        stored = await asyncio.gather(
            *(self._ledger.get(_key(period.bucket_s, n)) for n in numbers)
        )
        return {
            number * period.bucket_s: _decode(found) if found else Counts()
            for number, found in zip(numbers, stored, strict=True)
        }

    def _sort_calls(self) -> None:
        calls, self._calls = self._calls, Counter()
        for alike, count in calls.items():
            call = _Alike._make(alike)
            state = states.of_call(call.code, sent=call.sent, status=call.status, is_replay=False)
            _add(self._unsaved[call.bucket].endings, call.tool, {state.ending: count})
            if call.alert and call.agent:
                _add(self._unsaved[call.bucket].alerts, call.agent, {str(call.code): count})

    async def _adding(self, unsaved: Mapping[int, Counts]) -> list[Change]:
        sums = defaultdict[tuple[int, int], Counts](Counts)
        for bucket, counts in unsaved.items():
            for seconds in _KEPT:
                sums[seconds, math.floor(bucket * _FINEST_S / seconds)].add(counts)
        changes = []
        for (seconds, number), counts in sums.items():
            if stored := await self._ledger.get(key := _key(seconds, number)):
                counts.add(_decode(stored))
            until = (number + _KEPT[seconds] + 1) * seconds
            changes.append(Change(key, stored, msgspec.json.encode(counts), until))
        return changes


def _key(seconds: int, number: int) -> str:
    return f"statistics/{seconds}/{number}"
