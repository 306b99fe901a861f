"""What a large policy costs to check, start, reload and list, and what a reload does to calls.

python -m benchmarks.large_policy POLICY.yaml [--against REV | --agents 200] [--rounds 3]

One agent is granted every tool of the policy, and none of them is called. The calls go to a tool of
the benchmark's own, on loopback. With --agents, that is compared with the same policy and a group
of so many more agents, which a pattern grants every tool.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import resource
import secrets
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.gateway import revisions
from maf_gateway.demo.process import COMMAND, GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.tokens import Role, Tokens

Figures = dict[str, float]

_SECRET = secrets.token_hex(32)
_CALLERS = 4
_PAUSE_S = 0.02
_QUIET_S = 2
_LISTINGS = 10
_RELOAD_LIMIT_S = 120
_LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@dataclass
class Subject:
    gateway: GatewayProcess
    http: aiohttp.ClientSession
    rewrite: Callable[[], None]

    def __post_init__(self) -> None:
        tokens = Tokens(Keyring(_SECRET))
        self._agent = tokens.for_agent("benchmark", 3600, None)
        self._admin = tokens.for_operator("benchmark", Role.ADMIN, 3600)
        self.process = psutil.Process(self.gateway.process.pid)

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    async def ask(self, path: str, body: Any = None) -> bytes:
        is_admin = path.startswith("/admin")
        async with self.http.request(
            "GET" if body is None else "POST",
            (self.gateway.admin_url if is_admin else self.gateway.url) + path,
            json=body,
            headers={"Authorization": f"Bearer {self._admin if is_admin else self._agent}"},
            raise_for_status=True,
        ) as response:
            return await response.read()

    async def reload(self) -> None:
        before = await self.ask("/admin/policy")
        self.rewrite()
        async with asyncio.timeout(_RELOAD_LIMIT_S):
            while (state := await self.ask("/admin/policy")) == before:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        if json.loads(state).get("error"):
            raise SystemExit(f"The reload failed: {state!r}")

    @asynccontextmanager
    async def repeating(
        self, path: str, body: Any, pause_s: float, callers: int
    ) -> AsyncIterator[list[float]]:
        """Gives the latencies, in milliseconds."""
        latencies: list[float] = []
        done = asyncio.Event()

        async def caller() -> None:
            while not done.is_set():
                started = time.perf_counter()
                await self.ask(path, body)
                latencies.append((time.perf_counter() - started) * 1000)
                await asyncio.sleep(pause_s)

        async with asyncio.TaskGroup() as group:
            for _ in range(callers):
                group.create_task(caller())
            yield latencies
            done.set()


async def _timed(work: Awaitable[None]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def _under_load(subject: Subject, work: Awaitable[None], label: str) -> Figures:
    """`/healthz` needs the event loop alone, so its slowest reply shows the longest stall."""
    async with (
        subject.repeating("/v1/tools/benchmark_read", {}, _PAUSE_S, _CALLERS) as calls,
        subject.repeating("/healthz", None, 0.01, 1) as probes,
    ):
        seconds = await _timed(work)
        # The old policy is freed after the swap, and the garbage collector visits the new one.
        await asyncio.sleep(1)
    return {
        f"{label}: s by the clock": seconds,
        f"{label}: calls' p99, ms": statistics.quantiles(calls, n=100, method="inclusive")[-1],
        f"{label}: slowest /healthz, ms": max(probes),
    }


async def _measure(subject: Subject) -> Figures:
    figures = {"Start: CPU s": subject.cpu_s()}
    figures["Start: resident MB"] = subject.process.memory_info().rss / 2**20
    for label, path, body in (("GET /v1/tools", "/v1/tools", None), ("tools/list", "/mcp", _LIST)):
        await subject.ask(path, body)  # The first one imports modules.
        before = subject.cpu_s()
        for _ in range(_LISTINGS):
            if b"benchmark_read" not in await subject.ask(path, body):
                raise SystemExit(f"{label} did not list the tools.")
        figures[f"{label}: CPU ms"] = (subject.cpu_s() - before) * 1000 / _LISTINGS
    before = subject.cpu_s()
    await asyncio.sleep(_QUIET_S)
    figures["Idle: CPU ms a second"] = (subject.cpu_s() - before) * 1000 / _QUIET_S
    await subject.ask("/v1/tools/benchmark_read", {})
    figures |= await _under_load(subject, asyncio.sleep(_QUIET_S), "No reload")
    del figures["No reload: s by the clock"]
    figures |= await _under_load(subject, subject.reload(), "Reload under load")
    before = subject.cpu_s()
    figures["Reload: s by the clock"] = await _timed(subject.reload())
    figures["Reload: CPU s"] = subject.cpu_s() - before
    figures["After two reloads: resident MB"] = subject.process.memory_info().rss / 2**20
    return figures


def _check_cpu_s(command: Sequence[str], policy: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, "check", policy], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


async def _answer(_: web.BaseRequest) -> web.Response:
    return web.json_response({"ok": True})


async def one_round(command: Sequence[str], policy: Path, names: list[str], agents: int) -> Figures:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        file = folder / "policy.yaml"
        tool = await stack.enter_async_context(RawTestServer(_answer))
        own = {"name": "benchmark_read", "endpoint": str(tool.make_url("/")), "permission_level": 1}
        agent = {"name": "benchmark", "level": 4, "tools": [own["name"], *names]}
        members = [f"member_{number}" for number in range(agents)]
        group = {"name": "members", "defines": members, "level": 4, "tools": ["*"]}
        groups = {"agent_groups": [group]} if agents else {}
        edits = itertools.count()

        def rewrite() -> None:
            edited = own | {"description": f"Edit {next(edits)}"}
            added = json.dumps({"tools": [edited], "agents": [agent]} | groups)
            file.write_bytes(policy.read_bytes() + f"\n---\n{added}\n".encode())

        rewrite()
        figures = {"check: CPU s": _check_cpu_s(command, file)}
        env = {"MAF_POLICY": str(file), "MAF_STATE": str(folder / "state"), "MAF_SECRET": _SECRET}
        gateway = await GatewayProcess.start(folder / "log", env, command)
        stack.push_async_callback(gateway.stop)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        return figures | await _measure(Subject(gateway, http, rewrite))


async def compare(
    policy: Path, commands: dict[str, tuple[Sequence[str], int]], rounds: int
) -> None:
    names = list(load_policy(policy, resolve=False).tools)
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _, (title, (command, agents)) in itertools.product(range(rounds), commands.items()):
        for label, figure in (await one_round(command, policy, names, agents)).items():
            rows[label][title].append(figure)
    print(f"{len(names):,} tools; medians (and ranges).\n")
    titles = ["", *commands, *["Ratio"] * (len(commands) - 1)]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for label, columns in rows.items():
        own, *others = medians = [statistics.median(found) for found in columns.values()]
        cells = [
            f"{median:.3g} ({min(found):.3g} to {max(found):.3g})"
            for median, found in zip(medians, columns.values(), strict=True)
        ]
        ratios = [f"{own / other:.2f}" if other else "" for other in others]
        print(f"| {' | '.join([label, *cells, *ratios])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, help="one policy file, such as an imported API's")
    compared = parser.add_mutually_exclusive_group()
    compared.add_argument("--against", metavar="REV", type=revisions.commit_of)
    compared.add_argument("--agents", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    commands: dict[str, tuple[Sequence[str], int]] = {}
    if options.agents:
        commands[f"With {options.agents} more agents"] = COMMAND, options.agents
    commands["Working tree"] = COMMAND, 0
    if options.against:
        revisions.install(options.against)
        commands[options.against] = revisions.command(options.against), 0
    asyncio.run(compare(options.policy, commands, options.rounds))


if __name__ == "__main__":
    main()
