"""Sends commands to Redis's current primary, and never again once they may have run.

redis-py supplies the connections. Its pools keep a connection to a demoted server, and its Cluster
and Sentinel clients ask one node at a time, so that a frozen node outlasts a call's deadline.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any, Self

from redis.exceptions import AskError, MovedError, NoScriptError, ResponseError, TryAgainError

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores import redis_url
from maf_gateway.stores.redis_node import FAILURES, Command, Node, cause
from maf_gateway.stores.redis_topology import Cluster, OneAddress, Sentinels, Topology

_TIMEOUT_S = 2
_REFRESH_S = 2
_REDIRECTS = 16
_KEYS_A_SCAN = 1000
_SLOT_MOVING_S = 0.05


class RedisLink:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.is_cluster = isinstance(topology, Cluster)
        self.has_sentinels = isinstance(topology, Sentinels)
        self._failed = asyncio.Event()
        self._watcher = asyncio.create_task(self._watch())

    @classmethod
    async def open(cls, url: str) -> Self:
        parsed = redis_url.parse(url)
        topology: Topology = Sentinels(parsed) if parsed.service else OneAddress(parsed)
        try:
            try:
                async with asyncio.timeout(2 * _TIMEOUT_S):
                    await topology.refresh()
                    if await _is_in_cluster(topology.node_for("")):
                        await topology.close()
                        topology = Cluster(parsed)
                        await topology.refresh()
            except BaseException:
                await topology.close()
                raise
        except FAILURES as error:
            raise SetupError(
                f"Redis failed: {cause(error)}. Check --redis, and that the server is up."
            ) from None
        return cls(topology)

    async def ask(self, *command: Any, key: str = "") -> Any:
        """`key` chooses the node of a cluster."""
        return (await self._trip([key], [command], None))[0]

    async def run(self, script: Script, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Each call is a count of keys, the keys, and the arguments. Together they are one trip."""
        commands = [("EVALSHA", script.sha, *call) for call in calls]
        return await self._trip([call[1] for call in calls], commands, script)

    async def scan(self, pattern: str) -> AsyncIterator[bytes]:
        """The keys that match, on every primary."""
        try:
            for node in self._topology.primaries():
                cursor = None
                while cursor != b"0":
                    async with asyncio.timeout(_TIMEOUT_S):
                        command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_A_SCAN)
                        cursor, keys = await node.ask(*command)
                    for key in keys:
                        yield key
        except FAILURES as error:
            self._failed.set()
            raise Unavailable(f"Redis failed: {cause(error)}") from None

    async def close(self) -> None:
        self._watcher.cancel()
        await asyncio.wait([self._watcher])
        await self._topology.close()

    async def _watch(self) -> None:
        """A replaced primary may never say so, so this does not only wait for a failure."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_S):
                    await self._failed.wait()
            self._failed.clear()
            # Calls report what is wrong. This loop must outlast any reply, however odd.
            with suppress(Exception):
                async with asyncio.timeout(_TIMEOUT_S):
                    await self._topology.refresh()
            await asyncio.sleep(_REFRESH_S / 10)

    async def _trip(
        self, keys: Sequence[str], commands: Sequence[Command], script: Script | None
    ) -> list[Any]:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                places: dict[Node, list[int]] = defaultdict(list)
                for at, key in enumerate(keys):
                    places[self._topology.node_for(key)].append(at)
                if len(places) == 1:
                    return await self._send(next(iter(places)), commands, script)
                parts = await asyncio.gather(
                    *(self._send(n, [commands[at] for at in p], script) for n, p in places.items()),
                    return_exceptions=True,
                )
                replies: dict[int, Any] = {}
                for place, part in zip(places.values(), parts, strict=True):
                    if isinstance(part, BaseException):
                        raise part
                    replies.update(zip(place, part, strict=True))
                return [replies[at] for at in range(len(commands))]
        except FAILURES as error:
            self._failed.set()
            raise Unavailable(f"Redis failed: {cause(error)}") from None

    async def _send(
        self, node: Node, commands: Sequence[Command], script: Script | None
    ) -> list[Any]:
        replies = await node.send(commands)
        for at, reply in enumerate(replies):
            if isinstance(reply, ResponseError):
                replies[at] = await self._follow(node, commands[at], reply, script)
        return replies

    async def _follow(self, node: Node, command: Command, reply: Any, script: Script | None) -> Any:
        """NOSCRIPT and a cluster's redirections mean that nothing ran, so these are no repeats."""
        preamble: list[Command] = []
        for _ in range(_REDIRECTS):
            if isinstance(reply, NoScriptError) and script:
                command = ("EVAL", script.source, *command[2:])
            elif isinstance(reply, AskError) and isinstance(self._topology, Cluster):
                node = self._topology.node_at((reply.host or node.address[0], reply.port))
                preamble = [] if isinstance(reply, MovedError) else [("ASKING",)]
                if not preamble:
                    self._topology.moved(reply.slot_id, node.address)
            elif isinstance(reply, TryAgainError):
                await asyncio.sleep(_SLOT_MOVING_S)
            else:
                break
            reply = (await node.send([*preamble, command]))[-1]
            if not isinstance(reply, ResponseError):
                return reply
        # The address may by now lead to another server than this one, which may be demoted.
        await node.reconnect()
        raise reply


class Script:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest()


async def _is_in_cluster(node: Node) -> bool:
    """Many ACLs forbid INFO. None can forbid HELLO, but a proxy may not know it."""
    with suppress(ResponseError):
        return b"cluster_enabled:1" in await node.ask("INFO", "cluster")
    with suppress(ResponseError):
        hello = await node.ask("HELLO", 2)
        return bool(hello[hello.index(b"mode") + 1] == b"cluster")
    return False
