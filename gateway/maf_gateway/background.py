"""Background jobs: watching the stores, sweeping what expired, and pruning the audit."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from maf_gateway.audit import record, retention
from maf_gateway.errors import Unavailable
from maf_gateway.logs import log
from maf_gateway.policy.grant_table import LEDGER_KEY, grant_table
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.stores import Stores
from maf_gateway.stores.fast import UNLIMITED, Kind, Quota
from maf_gateway.stores.ledger import Change

_CHECK_S = 0.5
_SWEEP_S = 10
_PRUNE_S = 60
_HEARTBEAT_KEPT_S = 60


class BackgroundJobs:
    def __init__(self, stores: Stores, policies: PolicyWatcher) -> None:
        self._stores = stores
        self._policies = policies
        self.down = stores.down
        self._grants_stored_for = ""
        self._jobs: list[tuple[float, Callable[[], Awaitable[None]]]] = [
            (_CHECK_S, self._check_ledger),
            (_CHECK_S, self._check_fast_state),
            (_CHECK_S, self._store_grants),
            (_SWEEP_S, self._sweep),
            (_PRUNE_S, self._prune),
        ]

    def every(self, seconds: float, job: Callable[[], Awaitable[None]]) -> None:
        self._jobs.append((seconds, job))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._policies.watch())
            for seconds, job in self._jobs:
                jobs.create_task(_every(seconds, job))

    async def check_stores(self) -> None:
        """Each check writes, since a full disk or a read-only standby still answers reads."""
        await asyncio.gather(self._check_ledger(), self._check_fast_state())

    async def _check_ledger(self) -> None:
        ledger = self._stores.ledger
        beat = Change.put(f"heartbeat/{ledger.replica}", b"1", time.time() + _HEARTBEAT_KEPT_S)
        await self._check("ledger", lambda: ledger.commit(None, [beat]))

    async def _check_fast_state(self) -> None:
        key = f"{{replica:{self._stores.ledger.replica}}}:pulse"
        pulse = Quota(key, Kind.COUNT, UNLIMITED, _HEARTBEAT_KEPT_S)
        await self._check("fast_state", lambda: self._stores.fast.take([pulse]))

    async def _check(self, store: str, probe: Callable[[], Awaitable[object]]) -> None:
        try:
            await probe()
        except Unavailable as error:
            if store not in self.down:
                log(logging.ERROR, "store_down", store=store, cause=str(error))
            self.down[store] = str(error)
        else:
            if self.down.pop(store, None) is not None:
                log(logging.INFO, "store_recovered", store=store)

    async def _store_grants(self) -> None:
        """`simulate` compares a candidate's grants with these."""
        if (policy := self._policies.current).version != self._grants_stored_for:
            table = await asyncio.to_thread(lambda: grant_table(policy).encode())
            await self._stores.ledger.commit(None, [Change.put(LEDGER_KEY, table)])
            self._grants_stored_for = policy.version

    async def _sweep(self) -> None:
        for sweep in (self._stores.fast.sweep, self._stores.ledger.backend.sweep):
            while await sweep():  # noqa: ASYNC110
                await asyncio.sleep(0)

    async def _prune(self) -> None:
        if days := self._policies.current.audit.retention_days:
            before = record.now() - timedelta(days=days)
            await retention.prune(self._stores.ledger.backend, self._stores.keyring, before)


async def _every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await job()
        except Unavailable:
            pass  # The stores' health check logs the outage, once.
        except Exception as error:
            log(logging.ERROR, "chore_failed", error)
        await asyncio.sleep(seconds)
