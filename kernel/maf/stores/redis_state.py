"""The state store on one Redis server, or on a cluster."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from maf.errors import ConfigError, StoreError

PREFIX = "maf-kernel:"
FORMAT_VERSION = 1
"""The version of the layout of all keys under the prefix, including the queue's."""

_CONNECTIONS = 32
_TIMEOUT_S = 10
_PUT = """
if tonumber(redis.call('HGET', KEYS[1], 'revision') or 0) ~= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'revision', ARGV[1] + 1, 'value', ARGV[2])
return redis.call('EXPIRE', KEYS[1], ARGV[3])
"""


async def redis_call(command: Awaitable[Any] | Any) -> Any:
    try:
        return await command
    except (OSError, RedisClusterException, RedisError) as error:
        # The library's own message can quote the URL, and so its password.
        raise StoreError(f"Redis failed: {type(error).__name__}.") from None


class RedisState:
    def __init__(self, url: str) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                timeout=None,
                protocol=2,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError:
            raise ConfigError("The Redis URL is not valid.") from None
        self.client: Any = Redis.from_pool(pool)
        self.is_cluster = self._format_is_known = False
        self._url, self._opening = url, asyncio.Lock()

    async def require_format(self) -> None:
        if not self._format_is_known:
            await redis_call(self._join_cluster())
            await redis_call(self.client.setnx(PREFIX + "format", FORMAT_VERSION))
            if await redis_call(self.client.get(PREFIX + "format")) != b"%d" % FORMAT_VERSION:
                raise StoreError("A newer version of MAF uses this Redis. Upgrade to read it.")
            self._format_is_known = True

    async def _join_cluster(self) -> None:
        """The URL may name any node of one. A user that may not run INFO is on one server."""
        async with self._opening:
            with suppress(ResponseError):
                if not self.is_cluster and (await self.client.info("cluster")).get(
                    "cluster_enabled"
                ):
                    await self.client.aclose()
                    self.is_cluster = True
                    self.client = RedisCluster.from_url(
                        self._url,
                        max_connections=2**16,
                        socket_timeout=_TIMEOUT_S,
                        socket_connect_timeout=_TIMEOUT_S,
                    )

    async def get(self, key: str) -> tuple[int, bytes] | None:
        await self.require_format()
        revision, value = await redis_call(self.client.hmget(PREFIX + key, ["revision", "value"]))
        return None if value is None else (int(revision), value)

    async def put(self, key: str, revision: int, value: bytes, seconds: float) -> bool:
        await self.require_format()
        values = (revision, value, math.ceil(seconds))
        return bool(await redis_call(self.client.eval(_PUT, 1, PREFIX + key, *values)))

    async def delete(self, key: str) -> None:
        await self.require_format()
        await redis_call(self.client.unlink(PREFIX + key))

    async def keys(self, prefix: str) -> list[str]:
        async def scan() -> set[bytes]:
            return {key async for key in self.client.scan_iter(f"{PREFIX}{prefix}*", 1000)}

        await self.require_format()
        return [key.decode().removeprefix(PREFIX) for key in await redis_call(scan())]

    async def close(self) -> None:
        await self.client.aclose()
