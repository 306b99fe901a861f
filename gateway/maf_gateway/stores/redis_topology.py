"""Finds the primary for a key: behind one address, through Sentinels, or in a cluster."""

from __future__ import annotations

import asyncio
import random
import socket
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from maf_gateway.errors import Unavailable
from maf_gateway.stores.redis_node import FAILURES, Node, cause
from maf_gateway.stores.redis_url import Address, RedisUrl

_T = TypeVar("_T")

_STRAGGLERS_S = 0.2
_NODES_ASKED = 4


class Topology:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._nodes: dict[Address, Node] = {}

    def node_for(self, key: str) -> Node:
        raise NotImplementedError

    async def refresh(self) -> None:
        """Find out where the primaries are now. If this fails, what was known is kept."""
        raise NotImplementedError

    def primaries(self) -> list[Node]:
        return [self.node_for("")]

    def node_at(self, address: Address) -> Node:
        if address not in self._nodes:
            self._nodes[address] = Node(address, self._url.options)
        return self._nodes[address]

    async def close(self) -> None:
        await self._keep_only(())

    async def _keep_only(self, addresses: Collection[Address]) -> None:
        for node in [self._nodes.pop(old) for old in list(self._nodes) if old not in addresses]:
            await node.close()


class OneAddress(Topology):
    _resolved: frozenset[object] = frozenset()

    def node_for(self, key: str) -> Node:
        return self.node_at(self._url.addresses[0])

    async def refresh(self) -> None:
        """A server that the name has left may go on answering, to this replica alone."""
        if "path" in self._url.options:
            return
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(*self._url.addresses[0], type=socket.SOCK_STREAM)
        before, self._resolved = self._resolved, frozenset(entry[4] for entry in found)
        if before and before.isdisjoint(self._resolved):
            await self.node_for("").reconnect()


class Sentinels(Topology):
    _primary: Address

    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._sentinels = [Node(address, url.sentinel_options) for address in url.addresses]

    def node_for(self, key: str) -> Node:
        return self.node_at(self._primary)

    async def refresh(self) -> None:
        """A Sentinel that was cut off names the old primary, so the latest epoch wins."""
        try:
            _, self._primary = max(await _poll(self._sentinels, self._epoch_and_primary))
        except FAILURES as error:
            raise Unavailable(f"no Sentinel named a primary ({cause(error)})") from None
        await self._keep_only([self._primary])

    async def close(self) -> None:
        await super().close()
        for sentinel in self._sentinels:
            await sentinel.close()

    async def _epoch_and_primary(self, sentinel: Node) -> tuple[int, Address]:
        # During a failover, only this command gives the promoted replica's address.
        address = await sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.service)
        if not address:
            raise Unavailable("the service's name is unknown")
        state = await sentinel.ask("SENTINEL", "MASTER", self._url.service)
        epoch = int(state[state.index(b"config-epoch") + 1])
        return epoch, (address[0].decode(), int(address[1]))


class Cluster(Topology):
    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members: list[Address] = []

    def node_for(self, key: str) -> Node:
        if owner := self._owners[key_slot(key.encode())]:
            return self.node_at(owner)
        raise Unavailable("a slot of the cluster has no primary")

    def primaries(self) -> list[Node]:
        if None in self._owners:
            raise Unavailable("a slot of the cluster has no primary")
        return [self.node_at(owner) for owner in set(self._owners) if owner]

    def moved(self, slot: int, owner: Address) -> None:
        self._owners[slot] = owner

    async def refresh(self) -> None:
        # The URL's node may be the one that failed, and the others may all have new addresses.
        sample = random.sample(self._members, min(_NODES_ASKED, len(self._members)))
        views = await _poll(map(self.node_at, {*self._url.addresses, *sample}), _slots)
        owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        members: set[Address] = set()
        # A node that was cut off has an old view, and must not be believed every time.
        for first, last, addresses in random.choice(views):
            owners[first : last + 1] = addresses[:1] * (last + 1 - first)
            members.update(addresses)
        self._owners, self._members = owners, list(members)
        await self._keep_only({*self._url.addresses, *members})


async def _slots(node: Node) -> list[tuple[int, int, list[Address]]]:
    """Each range of slots, with its primary and then its replicas."""

    def address(host: bytes | None, port: int, *_: Any) -> Address:
        return host.decode() if host else node.address[0], port

    if not (ranges := await node.ask("CLUSTER", "SLOTS")):
        raise Unavailable("the cluster has no slots")
    return [(first, last, [address(*n) for n in nodes]) for first, last, *nodes in ranges]


async def _poll(nodes: Iterable[Node], ask: Callable[[Node], Awaitable[_T]]) -> list[_T]:
    """Asks all at once, so a frozen node hides no other. Raises if none answers."""
    answers: list[_T] = []
    errors: list[Exception] = []

    async def one(node: Node) -> None:
        try:
            answers.append(await ask(node))
        except FAILURES as error:
            errors.append(error)
        else:
            if deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time() + _STRAGGLERS_S)

    with suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
            for node in nodes:
                group.create_task(one(node))
    if not answers:
        raise errors[-1]
    return answers
