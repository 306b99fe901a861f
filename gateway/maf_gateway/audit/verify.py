"""Checks that no audit record was edited, removed or reordered, and that no chain was cut."""

from __future__ import annotations

import hmac
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from maf_gateway.audit.reading import links_after
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.stores.backend import Backend, Link
from maf_gateway.stores.chain import HEADS, ORIGIN, STARTS, Bookmarks, Position, link_mac


class Broken(Exception):
    pass


@dataclass
class Report:
    records: int = 0
    heads: dict[str, Position] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def format_heads(heads: Mapping[str, Position]) -> str:
    return ",".join(f"{chain}:{at.seq}:{at.mac.hex()}" for chain, at in heads.items())


def parse_heads(text: str) -> dict[str, Position]:
    """Raises ValueError on anything that `format_heads` did not write."""
    parts = (head.strip().lower().split(":") for head in text.split(","))
    return {chain: Position(int(seq), bytes.fromhex(mac)) for chain, seq, mac in parts}


async def verified_links(
    backend: Backend, keyring: Keyring, chain: str, start: Position
) -> AsyncIterator[Link]:
    at = start
    async for link in links_after(backend, chain, start.seq):
        if link.seq != at.seq + 1:
            raise Broken(f"record {at.seq + 1} is missing")
        if (keys := keyring.by_id.get(link.key_id)) is None:
            raise Broken(
                f"record {link.seq} is signed with a secret that is not listed "
                f"(key id {link.key_id}); add it to MAF_OLD_SECRETS"
            )
        if not hmac.compare_digest(
            link.mac, link_mac(keys.audit, chain, at, link.terms, link.body)
        ):
            raise Broken(f"record {link.seq} was edited or moved")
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
            records, head = await _verify_chain(backend, keyring, chain, saved.get(chain))
        except Unreadable as error:
            report.problems.append(f"chain {chain}: a bookmark cannot be read: {error}")
        except Broken as error:
            report.problems.append(f"chain {chain}: {error}")
        else:
            report.records += records
            report.heads[chain] = head
    return report


async def _verify_chain(
    backend: Backend, keyring: Keyring, chain: str, saved: Position | None
) -> tuple[int, Position]:
    bookmarks = Bookmarks(backend, keyring)
    while True:
        start = await bookmarks.position(STARTS + chain) or ORIGIN
        head = await bookmarks.position(HEADS + chain)
        if head is None:
            raise Broken("its head is missing")
        marks = {"its head": head} | ({"the saved head": saved} if saved else {})
        try:
            end = await _walk(backend, keyring, chain, start, marks)
        except Broken:
            if start == (await bookmarks.position(STARTS + chain) or ORIGIN):
                raise  # Otherwise retention pruned beneath the walk, which starts again.
        else:
            return end.seq - start.seq, end


async def _walk(
    backend: Backend, keyring: Keyring, chain: str, start: Position, marks: Mapping[str, Position]
) -> Position:
    def compare(at: Position) -> None:
        for name, mark in marks.items():
            if mark.seq == at.seq and mark.mac != at.mac:
                raise Broken(f"record {at.seq} is not the one that {name} names")

    at = start
    compare(at)
    async for link in verified_links(backend, keyring, chain, start):
        at = Position(link.seq, link.mac)
        compare(at)
    for name, mark in marks.items():
        if at.seq < mark.seq:
            raise Broken(f"it was cut: it ends at record {at.seq}, but {name} is {mark.seq}")
    return at
