"""The gateways and stores of a chaos test, and the faults injected into them."""

from __future__ import annotations

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway.demo.process import GatewayProcess
from testbed import servers

REPLICAS = 2


@dataclass
class Deployment:
    folder: Path
    command: Sequence[str]
    env: dict[str, str]
    redis: servers.Redis
    postgres: servers.Postgres
    gateways: list[GatewayProcess] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    _starts: itertools.count[int] = field(default_factory=itertools.count)

    async def start(self) -> None:
        for _ in range(REPLICAS):
            self.gateways.append(await self._new_gateway())

    async def stop(self) -> None:
        for gateway in self.gateways:
            await gateway.stop()

    async def inject_faults(self, rng: random.Random) -> None:
        """One round: each kind of fault once, in a random order, with traffic between them."""
        faults = [self.kill_gateway, self.restart_redis, self.empty_redis, self.crash_postgres]
        for fault in rng.sample(faults, len(faults)):
            await asyncio.sleep(0.7 + rng.random())
            await fault()
            self.faults[fault.__name__] += 1

    async def kill_gateway(self) -> None:
        await self.gateways[0].stop(kill=True)
        self.gateways = [*self.gateways[1:], await self._new_gateway()]

    async def restart_redis(self) -> None:
        await asyncio.to_thread(self.redis.kill)
        await asyncio.to_thread(self.redis.start)

    async def empty_redis(self) -> None:
        await asyncio.to_thread(self.redis.cli, "flushall")

    async def crash_postgres(self) -> None:
        await asyncio.to_thread(self.postgres.kill)
        await asyncio.to_thread(self.postgres.start)

    async def _new_gateway(self) -> GatewayProcess:
        log = self.folder / f"gateway-{next(self._starts)}.log"
        return await GatewayProcess.start(log, self.env, self.command)
