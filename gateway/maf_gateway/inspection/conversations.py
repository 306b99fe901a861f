"""Remembers the scan of each message, since every turn of a conversation repeats those before."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import LRUCache

from maf_gateway import bodies, jsondata
from maf_gateway.bodies import Body
from maf_gateway.inspection.finder import Finder
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy
from maf_pii import Fields, Known, Scan
from maf_pii.scan import parts
from maf_pii.scan.parts import Part, Place

_CACHE_BYTES = 32 * 2**20
_SHORTEST_BYTES = 128
_MOST_ITEMS = 10_000
_BYTES_A_PART, _BYTES_A_FINDING = 400, 600
# A part with findings keeps its text, and may keep what that decodes to.
_BYTES_A_BYTE = 8


class _Piece(NamedTuple):
    place: Place
    key: bytes
    size: int


class Conversations:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._parts = LRUCache[bytes, tuple[Part, int]](_CACHE_BYTES, lambda entry: entry[1])

    async def scan(
        self, policy: Policy, body: Body, fields: Fields | None, known: Known | None, owner: str
    ) -> Scan:
        """A value from an earlier message is masked in the new ones, but not the other way round.

        `owner` names the agent, task, model and endpoint, all of which have seen those messages.
        """
        document, size = body
        pieces = await bodies.work_on(size, list, _pieces(document, f"{policy.version}/{owner}"))
        kept = {one.place: entry[0] for one in pieces if (entry := self._parts.get(one.key))}
        new = [one for one in pieces if one.place not in kept]
        rest_size = size - sum(one.size for one in pieces if one.place in kept)
        rest = Body(parts.without(document, kept) if kept else document, max(rest_size, 0))
        earlier = {(f.type, f.text): f for part in kept.values() for f in part.findings}
        scan = await self._finder.scan(
            policy, rest, fields, known, ner=True, earlier=list(earlier.values())
        )
        found = await bodies.work_on(rest.size, list, (parts.part_at(scan, p.place) for p in new))
        for piece, part in zip(new, found, strict=True):
            weight = _BYTES_A_PART + len(part.findings) * _BYTES_A_FINDING
            weight += piece.size * _BYTES_A_BYTE if part.edit else 0
            if weight <= _CACHE_BYTES // 4:
                self._parts[piece.key] = part, weight
        return parts.joined(document, scan, kept) if kept else scan


def _pieces(document: dict[str, Json], owner: str) -> Iterator[_Piece]:
    """Each long text, and each long object in a list, such as a message or a tool's definition."""
    for name, member in document.items():
        places: list[tuple[int | None, Json]] = [(None, member)] if type(member) is str else []
        if type(member) is list and all(type(item) is dict for item in member):
            places += enumerate(member[:_MOST_ITEMS])
        start = jsondata.encode([owner, name, type(member) is list])
        for index, value in places:
            if len(data := jsondata.encode(value)) >= _SHORTEST_BYTES:
                key = hashlib.blake2b(start + data, digest_size=16).digest()
                yield _Piece((name, index), key, len(data))
