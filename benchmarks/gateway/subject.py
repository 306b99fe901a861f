"""One running setup, and what each round measures of it."""

from __future__ import annotations

import asyncio
import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks import load
from benchmarks.gateway import traffic, usage
from benchmarks.gateway.launch import Running
from benchmarks.gateway.setups import TASK, Setup

# Shares of a round's calls.
_TO_WARM_UP = 0.25
_FOR_LATENCY = 0.06
# Work that a server puts off until after its reply is part of the call.
_SETTLE_S = 0.15


@dataclass
class Subject:
    setup: Setup
    running: Running
    cpu_us: list[float] = field(default_factory=list)
    latency_ms: list[float] = field(default_factory=list)
    store_cpu_us: dict[tuple[str, int], list[float]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By store, and by the number of connections to the gateway."""
    small_alone: load.Results = field(default_factory=load.Results)
    small_beside: load.Results = field(default_factory=load.Results)
    resident_mb: float = 0
    bytes_a_call: dict[str, float] = field(default_factory=dict)
    total: load.Results = field(default_factory=load.Results)
    _warm_sizes: dict[str, int] = field(default_factory=dict)
    _warm_calls: int = 0

    async def warm_up(self, calls: int) -> None:
        enough = max(self.setup.part_of(int(calls * _TO_WARM_UP)), self.setup.tools)
        await self._send(enough, self.setup.connections)
        await asyncio.sleep(_SETTLE_S)
        self._warm_sizes = {name: size() for name, size in self.running.sizes.items()}
        self._warm_calls = len(self.total.latencies)

    async def measure(self, calls: int) -> None:
        cpu_us, _ = await self._send_and_measure(self.setup.part_of(calls), self.setup.connections)
        self.cpu_us.append(cpu_us)
        self.resident_mb = max(self.resident_mb, usage.resident_mb(self.running.process))
        _, alone = await self._send_and_measure(self.setup.part_of(int(calls * _FOR_LATENCY)), 1)
        self.latency_ms.append(statistics.median(alone.latencies) * 1000)

    def measure_stores(self) -> None:
        calls = len(self.total.latencies) - self._warm_calls
        for name, size in self.running.sizes.items():
            self.bytes_a_call[name] = (size() - self._warm_sizes[name]) / calls

    async def measure_small_calls(self, calls: int) -> None:
        """Sends 1 KB calls one at a time: alone, and then for as long as its own calls run."""
        url, small = self.running.url, traffic.requests(TASK)
        few = itertools.islice(small, TASK.part_of(int(calls * _FOR_LATENCY)))
        self.small_alone.add(await load.send_all(url, few, 1, traffic.is_masked))
        large = asyncio.create_task(self._send(self.setup.part_of(calls), self.setup.connections))
        meanwhile = itertools.takewhile(lambda _: not large.done(), small)
        self.small_beside.add(await load.send_all(url, meanwhile, 1, traffic.is_masked))
        await large

    @property
    def errors(self) -> list[str]:
        return self.total.errors + self.small_alone.errors + self.small_beside.errors

    async def _send_and_measure(self, calls: int, connections: int) -> tuple[float, load.Results]:
        processes = [self.running.process, *self.running.stores.values()]
        before = [usage.cpu_s(process) for process in processes]
        results = await self._send(calls, connections)
        await asyncio.sleep(_SETTLE_S)
        own, *of_stores = (
            (usage.cpu_s(process) - earlier) / calls * 1e6
            for process, earlier in zip(processes, before, strict=True)
        )
        for store, used in zip(self.running.stores, of_stores, strict=True):
            self.store_cpu_us[store, connections].append(used)
        return own, results

    async def _send(self, calls: int, connections: int) -> load.Results:
        requests = itertools.islice(self.running.requests, calls)
        results = await load.send_all(
            self.running.url, requests, connections, self.running.is_right
        )
        self.total.add(results)
        return results


def ratios(figures: list[float], others: list[float]) -> list[float]:
    """Round by round, so that a slow period on the machine affects both sides."""
    return [a / b for a, b in zip(figures, others, strict=True) if b]
