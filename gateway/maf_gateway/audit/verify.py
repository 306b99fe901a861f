"""Checks that no audit record was edited, removed or reordered, and that no chain was cut."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

import msgspec

from maf_gateway.audit.reading import links_after
from maf_gateway.audit.record import AuditRecord, Erasure
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.stores.backend import Backend, Link
from maf_gateway.stores.chain import (
    HEADS,
    ORIGIN,
    STARTS,
    Bookmarks,
    Position,
    is_duly_erased,
    is_erased,
    is_intact,
)


class Broken(Exception):
    pass


@dataclass
class Report:
    records: int = 0
    heads: dict[str, Position] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    erased: Counter[Erasure] = field(default_factory=Counter)
    """How many of the records each action erased."""


def format_heads(heads: Mapping[str, Position]) -> str:
    return ",".join(f"{chain}:{at.seq}:{at.mac.hex()}" for chain, at in heads.items())


def parse_heads(text: str) -> dict[str, Position]:
    """Raises ValueError on anything that `format_heads` did not write."""
    parts = (head.strip().lower().split(":") for head in text.split(","))
    return {chain: Position(int(seq), bytes.fromhex(mac)) for chain, seq, mac in parts}


def require_authentic(keyring: Keyring, before: Position, link: Link) -> None:
    if link.seq != before.seq + 1:
        raise Broken(f"record {before.seq + 1} is missing")
    if (keys := keyring.by_id.get(link.key_id)) is None:
        raise Broken(
            f"record {link.seq} is signed with a secret that is not listed "
            f"(key id {link.key_id}); add it to MAF_OLD_SECRETS"
        )
    if not (is_duly_erased if is_erased(link) else is_intact)(keys.audit, before, link):
        raise Broken(f"record {link.seq} was edited or moved")


async def verified_links(
    backend: Backend, keyring: Keyring, chain: str, start: Position
) -> AsyncIterator[Link]:
    at = start
    async for link in links_after(backend, chain, start.seq):
        require_authentic(keyring, at, link)
        at = Position(link.seq, link.mac)
        yield link


async def verify(backend: Backend, keyring: Keyring, saved: Mapping[str, Position]) -> Report:
    """Safe to run beside gateways that are writing and pruning."""
    report = Report()
    bookmarks = Bookmarks(backend, keyring)
    # A chain joins the roster before it has records, so the roster is read last.
    present = await backend.chains()
    try:
        roster = await bookmarks.roster()
    except Unreadable as error:
        report.problems.append(f"the list of chains cannot be read: {error}")
        return report
    if not roster:
        report.problems.append("the list of chains is missing")
    for chain in sorted({*present, *saved}.difference(roster)):
        report.problems.append(f"chain {chain}: it is missing from the list of chains")
    for chain in roster:
        try:
            records, head, erased = await _verify_chain(backend, keyring, chain, saved.get(chain))
        except Unreadable as error:
            report.problems.append(f"chain {chain}: a bookmark cannot be read: {error}")
        except Broken as error:
            report.problems.append(f"chain {chain}: {error}")
        else:
            report.records += records
            report.heads[chain] = head
            report.erased += erased
    for erasure in report.erased:
        if not await _is_on_record(backend, bookmarks, erasure):
            report.problems.append(
                f"records were erased by action {erasure.call_id}, which is not in the audit"
            )
    return report


async def _is_on_record(backend: Backend, bookmarks: Bookmarks, erasure: Erasure) -> bool:
    """True also once retention has pruned it."""
    try:
        for link in await backend.links(erasure.chain, erasure.seq - 1, 1):
            record = msgspec.json.decode(link.body, type=AuditRecord)
            if (record.action, record.call_id) == ("erase", erasure.call_id):
                return True
        return (await bookmarks.position(STARTS + erasure.chain) or ORIGIN).seq >= erasure.seq
    except (Unreadable, ValueError):
        return False


async def _verify_chain(
    backend: Backend, keyring: Keyring, chain: str, saved: Position | None
) -> tuple[int, Position, Counter[Erasure]]:
    bookmarks = Bookmarks(backend, keyring)
    while True:
        start = await bookmarks.position(STARTS + chain) or ORIGIN
        head = await bookmarks.position(HEADS + chain)
        if head is None:
            raise Broken("its head is missing")
        marks = {"its head": head} | ({"the saved head": saved} if saved else {})
        try:
            end, erased = await _walk(backend, keyring, chain, start, marks)
        except Broken:
            if start == (await bookmarks.position(STARTS + chain) or ORIGIN):
                raise  # Otherwise retention pruned beneath the walk, which starts again.
        else:
            return end.seq - start.seq, end, erased


async def _walk(
    backend: Backend, keyring: Keyring, chain: str, start: Position, marks: Mapping[str, Position]
) -> tuple[Position, Counter[Erasure]]:
    def compare(at: Position) -> None:
        for name, mark in marks.items():
            if mark.seq == at.seq and mark.mac != at.mac:
                raise Broken(f"record {at.seq} is not the one that {name} names")

    at, erased = start, Counter[Erasure]()
    compare(at)
    async for link in verified_links(backend, keyring, chain, start):
        at = Position(link.seq, link.mac)
        compare(at)
        if is_erased(link) and (by := msgspec.json.decode(link.body, type=AuditRecord).erased_by):
            erased[by] += 1
    for name, mark in marks.items():
        if at.seq < mark.seq:
            raise Broken(f"it was cut: it ends at record {at.seq}, but {name} is {mark.seq}")
    return at, erased
