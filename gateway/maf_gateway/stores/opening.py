"""Chooses and opens the stores."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.clock import Clock
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.extras import require_extra
from maf_gateway.keys import Keyring
from maf_gateway.stores import Stores, sqlite_ledger
from maf_gateway.stores.backend import Backend
from maf_gateway.stores.fast import FastState
from maf_gateway.stores.fingerprint_key import agree_on_secret
from maf_gateway.stores.ledger import Ledger
from maf_gateway.stores.sqlite import lock_folder, reading_folder
from maf_gateway.stores.sqlite_fast import SqliteFastState

_LONE_GATEWAY = "lone gateway"
_RETAKE_S = 0.5


@dataclass(frozen=True, repr=False)
class Locations:
    state: Path
    redis: str | None = None
    postgres: str | None = None


@asynccontextmanager
async def open_stores(
    at: Locations, keyring: Keyring, clock: Clock | None = None
) -> AsyncIterator[Stores]:
    """For a gateway: creates and migrates them. Another `clock` needs the embedded stores."""
    clock = clock or Clock()
    async with AsyncExitStack() as stack:
        if not (at.redis and at.postgres):
            stack.enter_context(lock_folder(at.state))
        ledger = Ledger(await open_backend(at, migrate=True), keyring)
        stack.push_async_callback(ledger.close)
        fingerprints = await agree_on_secret(ledger.backend, keyring)
        fast: FastState
        if at.redis:
            require_extra("cluster", "--redis")
            from maf_gateway.stores.shared import open_redis

            deployment = fingerprints.of("deployment")[:8]
            opening = open_redis(at.redis, deployment, alone=not at.postgres)
            fast = await stack.enter_async_context(opening)
        else:
            await stack.enter_async_context(_as_lone_gateway(ledger.backend))
            fast = SqliteFastState(at.state, clock)
            stack.push_async_callback(fast.close)
        yield Stores(ledger, fast, keyring, fingerprints, clock)


@asynccontextmanager
async def read_ledger(at: Locations) -> AsyncIterator[Backend]:
    """For a command that only reads, beside a running gateway or without one."""
    if not (at.postgres or (at.state / sqlite_ledger.FILE).exists()):
        raise SetupError(f"There is no ledger in {at.state}. Pass --state or --postgres.")
    with nullcontext() if at.postgres else reading_folder(at.state):
        backend = await open_backend(at, migrate=False)
        try:
            yield backend
        finally:
            await backend.close()


@asynccontextmanager
async def _as_lone_gateway(backend: Backend) -> AsyncIterator[None]:
    if not await backend.hold(_LONE_GATEWAY):
        raise SetupError(
            "Another gateway uses this PostgreSQL database without Redis, so each would "
            "count its own limits. Give both the same --redis."
        )

    async def retake() -> None:
        """The lock goes with the session, as in a failover."""
        while True:
            await asyncio.sleep(_RETAKE_S)
            if not backend.holds(_LONE_GATEWAY):
                with suppress(Unavailable):
                    await backend.hold(_LONE_GATEWAY)

    retaking = asyncio.create_task(retake())
    try:
        yield
    finally:
        retaking.cancel()


async def open_backend(at: Locations, *, migrate: bool) -> Backend:
    if not at.postgres:
        return sqlite_ledger.SqliteLedger(at.state, migrate=migrate)
    require_extra("cluster", "--postgres")
    from maf_gateway.stores.shared import open_postgres

    return await open_postgres(at.postgres, migrate=migrate)
