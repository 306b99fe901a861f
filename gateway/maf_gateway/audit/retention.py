"""Prunes old audit records, and moves each chain's sealed start so that the rest still verifies."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from datetime import datetime

import msgspec

from maf_gateway.audit.verify import Broken, verified_links
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.logs import log
from maf_gateway.stores.backend import Backend, Plan, transact
from maf_gateway.stores.chain import ORIGIN, STARTS, Bookmarks, Position

_RECORDS_A_STEP = 1000


class _Dated(msgspec.Struct):
    time: datetime


async def prune(backend: Backend, keyring: Keyring, before: datetime) -> None:
    for chain in await Bookmarks(backend, keyring).roster():
        try:
            while await _prune_step(backend, keyring, chain, before):
                pass
        except (Broken, Unreadable) as error:
            # Pruning past damage would erase the evidence of it.
            log(logging.ERROR, "alert", kind="audit_broken", chain=chain, problem=str(error))


async def _prune_step(backend: Backend, keyring: Keyring, chain: str, before: datetime) -> bool:
    bookmarks = Bookmarks(backend, keyring)
    key = STARTS + chain
    sealed = (await backend.get([key])).get(key)
    start = end = bookmarks.open_position(key, sealed) or ORIGIN
    try:
        async for link in verified_links(backend, keyring, chain, start):
            if msgspec.json.decode(link.body, type=_Dated).time >= before:
                break
            end = Position(link.seq, link.mac)
            if end.seq - start.seq == _RECORDS_A_STEP:
                break
    except Broken:
        if start == (await bookmarks.position(key) or ORIGIN):
            raise
        return False  # Another replica is pruning this chain.

    def move_start(found: Mapping[str, bytes]) -> Plan:
        return Plan({key: bookmarks.seal(key, end)} if found.get(key) == sealed else {})

    if end != start:
        await transact(backend, [key], move_start)
    # The bookmark moves first, so a crash here leaves rows that the next pass deletes.
    await backend.prune(chain, (await bookmarks.position(key) or ORIGIN).seq)
    return end.seq - start.seq == _RECORDS_A_STEP
