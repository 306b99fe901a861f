"""The audit's keyed hash chains, and the sealed bookmarks that say where each begins and ends.

Each running gateway extends a chain of its own, so none waits for another. A chain's head is
rewritten with each batch, and the roster lists every chain. Whoever lacks the secret can forge
neither, so a cut tail or a lost chain shows. Putting back an older copy of both is a restore from
backup, which a head saved elsewhere shows.
"""

from __future__ import annotations

import hmac
import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.stores.backend import Backend, Entry, Link, Plan, transact

ROSTER = "audit/roster"
HEADS = "audit/head/"
STARTS = "audit/start/"

_SIGNATURE = re.compile(rb',"erasure_mac":"([0-9a-f]{64})"\}')
_SIGNATURE_BYTES = 82


class Position(NamedTuple):
    seq: int
    mac: bytes


ORIGIN = Position(0, b"")


def link_mac(key: hmac.HMAC, chain: str, before: Position, terms: str, body: bytes) -> bytes:
    header = f"{chain}\n{before.seq + 1}\n{before.mac.hex()}\n{terms}\n"
    mac = key.copy()
    mac.update(header.encode() + body)
    return mac.digest()


def erased_link(keyring: Keyring, before: Position, link: Link, terms: str, body: bytes) -> Link:
    """`link` with other contents. It keeps its MAC, so later links and saved heads still fit.

    A second MAC, the last member of its JSON, ties the new contents to that place in the chain.
    """
    keys = keyring.current
    erased = link._replace(key_id=keys.id, terms=terms, body=body.removesuffix(b"}"))
    signature = _erasure_mac(keys.audit, before, erased)
    return erased._replace(body=b'%s,"erasure_mac":"%s"}' % (erased.body, signature))


def is_intact(key: hmac.HMAC, before: Position, link: Link) -> bool:
    return hmac.compare_digest(link.mac, link_mac(key, link.chain, before, link.terms, link.body))


def is_erased(link: Link) -> bool:
    """What it claims to be. `is_duly_erased` checks the claim."""
    return _SIGNATURE.fullmatch(link.body[-_SIGNATURE_BYTES:]) is not None


def is_duly_erased(key: hmac.HMAC, before: Position, link: Link) -> bool:
    signed = _SIGNATURE.fullmatch(link.body[-_SIGNATURE_BYTES:])
    unsigned = link._replace(body=link.body[:-_SIGNATURE_BYTES])
    return bool(signed and hmac.compare_digest(signed[1], _erasure_mac(key, before, unsigned)))


def _erasure_mac(key: hmac.HMAC, before: Position, link: Link) -> bytes:
    # No chain has a space in its name, so this can never pass for a link's own MAC.
    place = f"erased {link.chain} {link.mac.hex()}"
    return link_mac(key, place, before, link.terms, link.body).hex().encode()


class Bookmarks:
    def __init__(self, backend: Backend, keyring: Keyring) -> None:
        self._backend = backend
        self._keyring = keyring

    def seal(self, key: str, value: Position | list[str]) -> Entry:
        return Entry(self._keyring.seal(msgspec.msgpack.encode(value), key))

    async def position(self, key: str) -> Position | None:
        return self.open_position(key, (await self._backend.get([key])).get(key))

    def open_position(self, key: str, sealed: bytes | None) -> Position | None:
        if sealed is None:
            return None
        return msgspec.msgpack.decode(self._keyring.unseal(sealed, key), type=Position)

    async def roster(self) -> list[str]:
        return self.open_roster((await self._backend.get([ROSTER])).get(ROSTER))

    def open_roster(self, sealed: bytes | None) -> list[str]:
        if sealed is None:
            return []
        return msgspec.msgpack.decode(self._keyring.unseal(sealed, ROSTER), type=list[str])


class Chain:
    """The chain that this process extends."""

    def __init__(self, name: str, head: Position, keyring: Keyring, bookmarks: Bookmarks) -> None:
        self._name = name
        self._head = head
        self._keyring = keyring
        self._bookmarks = bookmarks

    @classmethod
    async def adopt(cls, backend: Backend, keyring: Keyring) -> Chain:
        """Go on with a chain that no running gateway holds, so that restarts add no chains."""
        bookmarks = Bookmarks(backend, keyring)
        for name in await bookmarks.roster():
            # A chain whose head is lost stays as it is, for `audit verify` to report.
            if await backend.hold(HEADS + name) and (head := await _head(backend, bookmarks, name)):
                return cls(name, head, keyring, bookmarks)

        name = secrets.token_hex(6)
        await backend.hold(HEADS + name)
        await transact(
            backend,
            [ROSTER],
            lambda found: Plan(
                {
                    ROSTER: bookmarks.seal(
                        ROSTER, [*bookmarks.open_roster(found.get(ROSTER)), name]
                    ),
                    HEADS + name: bookmarks.seal(HEADS + name, ORIGIN),
                }
            ),
        )
        return cls(name, ORIGIN, keyring, bookmarks)

    def extended(self, plan: Plan, records: Iterable[tuple[str, bytes]]) -> Chain:
        """Add records to a plan, and return the chain as it is once the plan is committed."""
        name, keys, head = self._name, self._keyring.current, self._head
        for terms, body in records:
            head = Position(head.seq + 1, link_mac(keys.audit, name, head, terms, body))
            plan.links.append(Link(name, head.seq, keys.id, head.mac, terms, body))
        plan.entries[HEADS + name] = self._bookmarks.seal(HEADS + name, head)
        return Chain(name, head, self._keyring, self._bookmarks)


async def _head(backend: Backend, bookmarks: Bookmarks, name: str) -> Position | None:
    try:
        head = await bookmarks.position(HEADS + name)
    except Unreadable:
        return None
    return None if head is None or await backend.links(name, head.seq, 1) else head
