"""Opens the stores that replicas share. Importing this needs the `cluster` extra."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores import postgres_ledger, redis_fast
from maf_gateway.stores.backend import require_known_format
from maf_gateway.stores.postgres import prepare_schema
from maf_gateway.stores.postgres_ledger import PostgresLedger
from maf_gateway.stores.postgres_primary import Database
from maf_gateway.stores.redis_fast import RedisFastState
from maf_gateway.stores.redis_link import RedisLink

_FORMAT = "maf:format"
_LONE_USER = "maf:lone-user"
_LONE_USER_S = 6


async def open_postgres(url: str, *, migrate: bool) -> PostgresLedger:
    database = Database(url, read_only=not migrate)
    version = await prepare_schema(database, postgres_ledger.MIGRATIONS, migrate=migrate)
    if not version:
        raise SetupError("No gateway has used this PostgreSQL database yet. Check --postgres.")
    return PostgresLedger(database, version)


async def require_redis_format(link: RedisLink) -> None:
    found = await link.ask("GET", _FORMAT, key=_FORMAT)
    require_known_format("The state in Redis", int(found or 0), redis_fast.FORMAT_VERSION)


@asynccontextmanager
async def open_redis(url: str, deployment: str, *, alone: bool) -> AsyncIterator[RedisFastState]:
    """`alone` is for a gateway whose ledger is its own, which must not pass for a replica."""
    async with AsyncExitStack() as stack:
        link = await RedisLink.open(url)
        stack.push_async_callback(link.close)
        await require_redis_format(link)
        await link.ask("SET", _FORMAT, redis_fast.FORMAT_VERSION, "NX", key=_FORMAT)
        if alone:
            await stack.enter_async_context(_as_lone_user(link, deployment))
        fast = RedisFastState(link, deployment)
        stack.push_async_callback(fast.close)
        yield fast


@asynccontextmanager
async def _as_lone_user(link: RedisLink, deployment: str) -> AsyncIterator[None]:
    mark = ("SET", _LONE_USER, deployment, "EX", _LONE_USER_S)
    await link.ask(*mark, "NX", key=_LONE_USER)
    if await link.ask("GET", _LONE_USER, key=_LONE_USER) != deployment.encode():
        raise SetupError(
            "Another gateway uses this Redis with a ledger of its own, so a write could happen "
            "once on each. Give both the same --postgres, or a Redis database each."
        )

    async def renew() -> None:
        while True:
            await asyncio.sleep(_LONE_USER_S / 3)
            with suppress(Unavailable):
                await link.ask(*mark, key=_LONE_USER)

    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        with suppress(Unavailable):
            await link.ask("UNLINK", _LONE_USER, key=_LONE_USER)
