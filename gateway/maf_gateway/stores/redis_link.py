"""The connection to Redis, whether one server or a cluster, and running a script on it."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Sequence
from typing import Any, Self, TypeVar

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoScriptError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from maf_gateway.errors import SetupError, Unavailable

_T = TypeVar("_T")

_TIMEOUT_S = 2
_FAILURES = (OSError, RedisError, RedisClusterException)


class RedisLink:
    def __init__(self, client: Redis | RedisCluster) -> None:
        self.client = client
        self.is_cluster = isinstance(client, RedisCluster)

    @classmethod
    async def open(cls, url: str) -> Self:
        # A command that the client sent again by itself could take a quota twice.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2}
        try:
            link = cls(Redis.from_url(url, **options))
            try:
                if (await link.ask(link.client.info("cluster"))).get("cluster_enabled"):
                    await link.close()
                    link = cls(RedisCluster.from_url(url, **options))
                    await link.ask(link.client.initialize())
            except BaseException:
                await link.close()
                raise
        except (TypeError, ValueError):
            raise SetupError(
                "--redis is not a valid URL. Write redis://:PASSWORD@HOST:PORT/DB, or rediss:// "
                "for TLS, and percent-encode any of @ / : ? # in the password."
            ) from None
        except Unavailable as error:
            raise SetupError(f"{error}. Check --redis, and that the server is up.") from None
        return link

    async def ask(self, reply: Awaitable[_T]) -> _T:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                return await reply
        except _FAILURES as error:
            raise Unavailable(f"Redis failed: {_cause(error)}") from None

    async def run(self, script: Script, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Each call is a count of keys, the keys, and the arguments. Together they are one trip."""
        return await self.ask(self._run(script, calls))

    async def close(self) -> None:
        await self.client.aclose()

    async def _run(self, script: Script, calls: Sequence[Sequence[Any]]) -> list[Any]:
        replies = await self._send([("EVALSHA", script.sha, *call) for call in calls])
        # NOSCRIPT means that nothing ran, so sending the source is no repeat.
        if unknown := [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            again = await self._send([("EVAL", script.source, *calls[at]) for at in unknown])
            for at, reply in zip(unknown, again, strict=True):
                replies[at] = reply
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def _send(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        pipeline: Any = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(await pipeline.execute(raise_on_error=False))


class Script:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest()


def _cause(error: BaseException) -> str:
    """A client's own messages can quote the URL, and a mistyped URL can hold the password."""
    if isinstance(error, AuthenticationError):
        return "the user or password was refused"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if type(error) is ResponseError:
        return str(error).partition(" ")[0]
    return type(error).__name__
