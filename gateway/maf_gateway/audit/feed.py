"""The audit as one sequence that a reader can follow, and resume without missing a record.

A cursor names the last record that was read by its number in the ledger and by its MAC, so a ledger
that has gone back in time is noticed even after it has used that number again.
"""

from __future__ import annotations

import os
import struct
from typing import Any, Literal, NamedTuple

import msgspec

from maf_gateway.audit import reading
from maf_gateway.errors import Unavailable
from maf_gateway.stores.backend import PRUNED_COUNT, PRUNED_THROUGH, Backend, Link
from maf_gateway.stores.ledger import Change

MAX_PAGE_BYTES = 2**20

_RESTORES = "audit/restores"
_VERSION = 1
_LAYOUT = struct.Struct(">BQ8s4sI")
_NO_MAC, _FIRST_TIMELINE = bytes(8), bytes(4)

_GAPS = {
    "pruned": "Retention has deleted records that this cursor may not have reached.",
    "restored": "The ledger was restored to a time before this cursor, or is another ledger.",
}


class Cursor(NamedTuple):
    number: int = 0
    mac: bytes = _NO_MAC
    timeline: bytes = _FIRST_TIMELINE
    """Each restore starts a new one."""
    pruned: int = 0
    """How many records retention had deleted, modulo 2**32."""

    def __str__(self) -> str:
        return _LAYOUT.pack(_VERSION, *self).hex()

    @classmethod
    def parse(cls, text: str) -> Cursor:
        """Raises ValueError on anything that is not a cursor."""
        packed = bytes.fromhex(text)
        if len(packed) != _LAYOUT.size or packed[0] != _VERSION or packed[1] >= 0x7F:
            raise ValueError("not a cursor")
        return cls(*_LAYOUT.unpack(packed)[1:])


class Gap(Exception):
    """The feed cannot go on from a cursor without a break. It can from `resume`."""

    def __init__(self, reason: Literal["pruned", "restored"], resume: Cursor) -> None:
        super().__init__(_GAPS[reason])
        self.reason, self.resume = reason, resume


class Page(NamedTuple):
    links: list[Link]
    next: Cursor
    is_full: bool

    @property
    def records(self) -> list[dict[str, Any]]:
        return [_shown(link) for link in self.links]


class _History(NamedTuple):
    """What has happened to the ledger, apart from new records."""

    pruned_through: int
    pruned: int
    timelines: list[Cursor]
    """Where each timeline starts, oldest first."""


async def read(backend: Backend, after: Cursor | None, limit: int) -> Page:
    """With no cursor, it starts at the oldest record. Only a page at the end is empty."""
    if after is None:
        after = _oldest(await _history(backend))
    rows = await backend.follow(after.number, limit)
    # Read last, so that it covers whatever was deleted before the rows were read.
    history = await _history(backend)
    anchor = rows.pop(0)[1] if rows and rows[0][0] == after.number else None
    _require_no_gap(after, anchor, history)

    number, mac, size = after.number, after.mac, 0
    links: list[Link] = []
    for found, link in rows[:limit]:
        size += len(link.body)
        if links and size > MAX_PAGE_BYTES:
            break
        number, mac = found, _short(link.mac)
        links.append(link)
    cursor = Cursor(number, mac, _timeline_of(number, history), history.pruned)
    return Page(links, cursor, len(links) == limit or size > MAX_PAGE_BYTES)


async def end(backend: Backend) -> Cursor:
    """For a ledger that no gateway is writing to."""
    history, newest = await _history(backend), await backend.search([], None, 1)
    number, mac = (newest[0][0], _short(newest[0][1].mac)) if newest else (0, _NO_MAC)
    if number < history.pruned_through:
        number, mac = history.pruned_through, _NO_MAC
    return Cursor(number, mac, _timeline_of(number, history), history.pruned)


async def starting_timeline(backend: Backend) -> Change:
    """Notes where a restored ledger ends, so that a reader that was further on can go on there."""
    start = (await end(backend))._replace(timeline=os.urandom(len(_FIRST_TIMELINE)))
    starts = [*(await _history(backend)).timelines[1:], start]
    return Change.put(_RESTORES, msgspec.json.encode([str(start) for start in starts]))


def _require_no_gap(after: Cursor, anchor: Link | None, history: _History) -> None:
    names = [start.timeline for start in history.timelines]
    if after.timeline not in names:
        raise Gap("restored", _oldest(history))
    later = history.timelines[names.index(after.timeline) + 1 :]
    if later and later[0].number < after.number:
        raise Gap("restored", later[0]._replace(timeline=after.timeline))
    if _short(anchor.mac) != after.mac if anchor else after.number > history.pruned_through:
        raise Gap("restored", _oldest(history))
    if after.number < history.pruned_through and after.pruned != history.pruned:
        raise Gap("pruned", after._replace(pruned=history.pruned))


def _timeline_of(number: int, history: _History) -> bytes:
    begun = (start.timeline for start in reversed(history.timelines) if start.number < number)
    return next(begun, _FIRST_TIMELINE)


def _oldest(history: _History) -> Cursor:
    return Cursor(pruned=history.pruned)


async def _history(backend: Backend) -> _History:
    found = await backend.get([PRUNED_THROUGH, PRUNED_COUNT, _RESTORES])
    starts = msgspec.json.decode(found.get(_RESTORES, b"[]"), type=list[str])
    return _History(
        int(found.get(PRUNED_THROUGH, 0)),
        int(found.get(PRUNED_COUNT, 0)) % 2**32,
        [Cursor(), *map(Cursor.parse, starts)],
    )


def _short(mac: bytes) -> bytes:
    return mac[: len(_NO_MAC)].ljust(len(_NO_MAC), b"\0")


def _shown(link: Link) -> dict[str, Any]:
    """One damaged record must not hold back all that follow it."""
    try:
        return reading.shown(link)
    except Unavailable:
        return {"chain": link.chain, "seq": link.seq, "damaged": True}
