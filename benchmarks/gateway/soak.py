"""An embedded and a shared gateway at a steady rate, watched for anything that grows."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from benchmarks import load
from benchmarks.gateway import launch, tables, traffic, usage
from benchmarks.gateway.setups import SHARED, TASK, Setup

_CONNECTIONS = 32
_MOST_CALLS_A_SECOND = 500
_SAMPLES_A_ROW = 12
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class Call(NamedTuple):
    tool: str
    headers: dict[str, str]
    body: bytes
    refusal: bytes | None = None


def calls() -> Iterator[Call]:
    """In each task: seven reads, two keyed writes and one refusal. No value comes twice."""
    credentials = traffic.credentials()
    for task in itertools.count():
        headers = credentials | {"Content-Type": "application/json", "MAF-Task-Id": f"task-{task}"}
        for step in range(9):
            body = traffic.arguments(f"shop-{task}-{step}")
            if step in (3, 7):
                yield Call("save_report", headers | {"Idempotency-Key": f"{task}-{step}"}, body)
            else:
                yield Call("query_orders", headers, body)
        forged = headers | {"Authorization": f"Bearer forged-{task}"}
        refused = (
            Call("query_orders", headers, traffic.arguments("closed"), b"ERR703"),
            Call("query_orders", headers, traffic.arguments(f"a{task}@example.com"), b"ERR703"),
            Call("query_orders", headers, b'{"field_%d":1}' % task, b"ERR722"),
            Call("query_orders", forged, traffic.arguments(), b"ERR701"),
            # It would close its task under the calls that are still running.
            Call(f"tool_{task}", headers | {"MAF-Task-Id": f"lost-{task}"}, b"{}", b"ERR711"),
        )
        yield refused[task % len(refused)]


@dataclass
class SoakRun:
    title: str
    running: launch.Running
    sent: int = 0
    errors: list[str] = field(default_factory=list)
    rows: list[dict[str, object]] = field(default_factory=list)
    memory: list[tuple[float, float]] = field(default_factory=list)
    """Minutes from the start, and resident megabytes."""
    _latencies: list[float] = field(default_factory=list)

    async def send(self, start: float, seconds: float, rate: int) -> None:
        """A gateway that falls behind gets fewer calls: the run still ends on time."""
        timetable = enumerate(calls())

        async def client(http: aiohttp.ClientSession) -> None:
            for number, call in timetable:
                due = start + number / rate
                if max(due, time.monotonic()) >= start + seconds:
                    return
                await asyncio.sleep(due - time.monotonic())
                await self._call(http, call)

        async with aiohttp.ClientSession(self.running.url, timeout=_TIMEOUT) as http:
            await asyncio.gather(*(client(http) for _ in range(_CONNECTIONS)))

    async def watch(self, start: float, seconds: float) -> None:
        rows = max(round(seconds / 60), 1)
        for sample in range(1, rows * _SAMPLES_A_ROW + 1):
            elapsed = seconds * sample / (rows * _SAMPLES_A_ROW)
            await asyncio.sleep(start + elapsed - time.monotonic())
            self.memory.append((elapsed / 60, usage.resident_mb(self.running.process)))
            if sample % _SAMPLES_A_ROW == 0:
                latencies, self._latencies = self._latencies, []
                self.rows.append(await asyncio.to_thread(self._row, latencies))
                print(f"{self.title}: {self.rows[-1]}", file=sys.stderr)

    def slope(self) -> float:
        """In megabytes a minute, by least squares over the last two thirds of the run."""
        minutes, megabytes = zip(*self.memory[len(self.memory) // 3 :], strict=True)
        return statistics.linear_regression(minutes, megabytes).slope

    async def _call(self, http: aiohttp.ClientSession, call: Call) -> None:
        self.sent += 1
        started, path = time.perf_counter(), f"/v1/tools/{call.tool}"
        try:
            async with http.post(path, headers=call.headers, data=call.body) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.errors.append(repr(error))
            return
        self._latencies.append(time.perf_counter() - started)
        if call.refusal:
            right = not reply.ok and call.refusal in body
        else:
            right = reply.status == 200 and traffic.is_masked(body)
        if not right:
            self.errors.append(load.describe(reply.status, body))

    def _row(self, latencies: list[float]) -> dict[str, object]:
        minute, megabytes = self.memory[-1]
        return {
            "Minute": f"{minute:.3g}",
            "Calls": len(latencies),
            "Median, ms": f"{statistics.median(latencies or [0]) * 1000:.1f}",
            "Worst, ms": f"{max(latencies, default=0) * 1000:.0f}",
            "Resident MB": f"{megabytes:.1f}",
            "Open files": usage.open_files(self.running.process),
            "Ledger MB": f"{self.running.sizes['ledger']() / 1e6:.1f}",
            "Fast state MB": f"{self.running.sizes['fast']() / 1e6:.1f}",
            "Errors so far": len(self.errors),
        }


async def soak(setups: dict[str, Setup], seconds: float, rate: int) -> list[SoakRun]:
    async with AsyncExitStack() as stack:
        tool_url, _ = await launch.start_mock_server(stack, "tool")
        gateways = [
            SoakRun(title, await launch.start_gateway(stack, setup, tool_url))
            for title, setup in setups.items()
        ]
        start = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for gateway in gateways:
                group.create_task(gateway.send(start, seconds, rate))
                group.create_task(gateway.watch(start, seconds))
        return gateways


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gateway.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--rate", type=int, default=150, help="calls a second, to each gateway")
    options = parser.parse_args()
    if not (0 < options.minutes <= 24 * 60 and 0 < options.rate <= _MOST_CALLS_A_SECOND):
        parser.error(f"--minutes goes up to 1440 and --rate to {_MOST_CALLS_A_SECOND}, from over 0")
    setups = {"Embedded": TASK, "Redis and PostgreSQL": SHARED}
    gateways = asyncio.run(soak(setups, options.minutes * 60, options.rate))
    for gateway in gateways:
        tables.show(gateway.title, gateway.rows)
        print(
            f"\n{gateway.sent} of {options.minutes * 60 * options.rate:.0f} planned calls, "
            f"{len(gateway.errors)} errors. Resident memory over the last two thirds: "
            f"{gateway.slope():+.2f} MB a minute."
        )
    if failed := [gateway for gateway in gateways if gateway.errors]:
        sys.exit("\n".join(f"First error of {each.title}: {each.errors[0]}" for each in failed))


if __name__ == "__main__":
    main()
