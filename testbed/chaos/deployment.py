"""The gateways and stores of a chaos test, and the faults injected into them."""

from __future__ import annotations

import asyncio
import itertools
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway.demo.process import GatewayProcess
from testbed.failover import PostgresPair, RedisPair
from testbed.servers import Redis

REPLICAS = 2
FAULTS = (
    *("kill_gateway", "pause_gateway"),
    *("restart_redis", "empty_redis", "fail_over_redis", "pause_redis"),
    *("crash_postgres", "fail_over_postgres", "pause_postgres", "fail_over_paused_postgres"),
)
"""Methods of `Deployment`. Each leaves every part running, and each store's replica up to date."""

# Each pause outlasts the patience of whoever waits: a client's, or the gateway's with PostgreSQL.
_GATEWAY_PAUSE_S = 2
_POSTGRES_PAUSE_S = 4.5


@dataclass
class Deployment:
    folder: Path
    command: Sequence[str]
    env: dict[str, str]
    redis: RedisPair
    postgres: PostgresPair
    gateways: list[GatewayProcess] = field(default_factory=list)
    _starts: itertools.count[int] = field(default_factory=itertools.count)

    async def start(self) -> None:
        for _ in range(REPLICAS):
            self.gateways.append(await self._new_gateway())

    async def stop(self) -> None:
        for gateway in self.gateways:
            await gateway.stop()

    async def restart_one(self) -> None:
        """After `stop`."""
        self.gateways = [await self._new_gateway()]

    async def kill_gateway(self) -> None:
        await self.gateways[0].stop(kill=True)
        self.gateways = [*self.gateways[1:], await self._new_gateway()]

    async def pause_gateway(self) -> None:
        process = self.gateways[0].process
        process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(_GATEWAY_PAUSE_S)
        finally:
            process.send_signal(signal.SIGCONT)

    async def restart_redis(self) -> None:
        primary = self.redis.primary
        await _in_order(primary.kill, primary.start, self.redis.repair)

    async def empty_redis(self) -> None:
        await asyncio.to_thread(self.redis.primary.cli, "flushall")

    async def fail_over_redis(self) -> None:
        old = await self._replaceable_redis()
        await _in_order(
            old.kill, lambda: self.redis.await_promotion(old), old.start, self.redis.repair
        )

    async def pause_redis(self) -> None:
        """Sentinel replaces it, and it wakes up believing that it is still the primary."""
        old = await self._replaceable_redis()
        await _in_order(
            old.pause, lambda: self.redis.await_promotion(old), old.resume, self.redis.repair
        )

    async def crash_postgres(self) -> None:
        pair = self.postgres
        await _in_order(pair.primary.kill, pair.primary.start, pair.synchronize)

    async def fail_over_postgres(self) -> None:
        """The standby goes first, so the primary dies with commits that only it has."""
        pair = self.postgres
        await _in_order(pair.standby.kill, *[pair.cancel_waiting_commits] * 5)
        await _in_order(pair.primary.kill, pair.standby.start, pair.promote, pair.replace_standby)

    async def pause_postgres(self) -> None:
        primary = self.postgres.primary
        await _in_order(primary.pause, lambda: time.sleep(_POSTGRES_PAUSE_S), primary.resume)

    async def fail_over_paused_postgres(self) -> None:
        """The old primary wakes up unfenced, with no standby to confirm its commits."""
        pair = self.postgres
        old = pair.primary
        await _in_order(old.pause, pair.promote, old.resume)
        await _in_order(lambda: time.sleep(_POSTGRES_PAUSE_S), pair.replace_standby)

    async def _replaceable_redis(self) -> Redis:
        """On a busy machine, Sentinel may just have failed over by itself."""
        await asyncio.to_thread(self.redis.repair)
        return self.redis.primary

    async def _new_gateway(self) -> GatewayProcess:
        log = self.folder / f"gateway-{next(self._starts)}.log"
        return await GatewayProcess.start(log, self.env, self.command)


async def _in_order(*steps: Callable[[], object]) -> None:
    for step in steps:
        await asyncio.to_thread(step)
