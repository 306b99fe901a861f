"""Times a second agent and an admin while one agent overloads a gateway that has 1 GiB."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import resource
import secrets
import statistics
import sys
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from benchmarks.gateway import launch, tables
from benchmarks.noisy_neighbour import noise_tool
from benchmarks.noisy_neighbour.scenarios import Scenario, make_noise, scenarios
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Role, Tokens
from testbed import servers

MEMORY_BYTES = 2**30
MOST_TIMES_QUIET = 5
MOST_STOP_S = 1

_SECRET = secrets.token_hex(32)
_TOKENS = Tokens(Keyring(_SECRET))
_ADMIN = _TOKENS.for_operator("admin", Role.ADMIN, 86400)


@dataclass
class Timed:
    errors: list[str]
    latencies: list[float]
    stop_s: float

    @property
    def p99_ms(self) -> float:
        return statistics.quantiles(self.latencies * 2, n=100, method="inclusive")[-1] * 1000


async def start(stack: AsyncExitStack, env: dict[str, str], *, shared: bool) -> GatewayProcess:
    folder = launch.new_folder(stack)
    env = env | {
        "MAF_POLICY": str(Path(__file__).with_name("policy.yaml")),
        "MAF_STATE": str(folder / "state"),
        "MAF_SECRET": _SECRET,
        "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(servers.program('bwrap')).parent}",
    }
    if shared:
        postgres = stack.enter_context(servers.postgres(within=folder))
        env["MAF_REDIS"] = stack.enter_context(servers.redis()).url
        env["MAF_POSTGRES"] = postgres.new_database()
    gateway = await GatewayProcess.start(folder / "log", env)
    stack.push_async_callback(gateway.stop, kill=True)
    stack.callback(_require_no_failure, folder / "log")
    # This limits writable memory, resident or not, so it is stricter than a container's limit.
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    return gateway


def _require_no_failure(log: Path) -> None:
    """Under the limit, an allocation fails where a container would be killed."""
    if found := re.search(r'.*("level": "error"|MemoryError).*', log.read_text()):
        sys.exit(f"The gateway logged an error: {found[0]}")


async def time_others(
    gateway: GatewayProcess, scenario: Scenario, seconds: float, answers: Counter[str] | None
) -> Timed:
    """Without `answers` to count, the noisy agent stays quiet."""
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {_ADMIN}"}) as admin:
        for verb in ("restore", "stop")[: 1 + scenario.stopped]:
            await admin.post(f"{gateway.admin_url}/admin/agents/noisy/{verb}")
    tokens = {"AGENT_TOKEN": _TOKENS.for_agent("analyst", 86400), "ADMIN_TOKEN": _ADMIN}
    victim = await asyncio.create_subprocess_exec(
        *(
            sys.executable,
            "-m",
            "benchmarks.noisy_neighbour.victim",
            gateway.url,
            gateway.admin_url,
        ),
        *("today" if scenario.sandboxed else "query_orders", str(seconds)),
        env=os.environ | tokens,
        stdout=asyncio.subprocess.PIPE,
    )
    assert victim.stdout
    await victim.stdout.readline()
    port = URL(gateway.url).port or 0
    noise = [] if answers is None else [asyncio.create_task(make_noise(scenario, port, answers))]
    output, _ = await victim.communicate()
    for task in noise:
        task.cancel()
        await asyncio.wait([task])
    return Timed(**json.loads(output))


def peak_mib(gateway: GatewayProcess) -> int:
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


async def wait_until_idle(gateway: GatewayProcess) -> None:
    """The noisy agent has left, so everything that it held must come free."""
    async with aiohttp.ClientSession() as session, asyncio.timeout(120):
        while True:
            async with session.get(f"{gateway.admin_url}/metrics") as reply:
                text = await reply.text()
            if "maf_calls_in_flight 0.0" in text and "maf_memory_reserved_bytes 0.0" in text:
                return
            await asyncio.sleep(0.2)


async def run(chosen: list[Scenario], seconds: float) -> list[str]:
    """Prints the table, and returns the targets that were missed."""
    rows, missed = [], []
    async with AsyncExitStack() as stack:
        env = {"NOISE_URL": await stack.enter_async_context(noise_tool.serving())}
        env["TOOL_URL"] = (await launch.start_mock_server(stack, "tool"))[0]
        kinds = sorted({scenario.shared for scenario in chosen})
        gateways = {shared: await start(stack, env, shared=shared) for shared in kinds}
        for scenario in chosen:
            print(scenario.title, file=sys.stderr)
            gateway, answers = gateways[scenario.shared], Counter[str]()
            quiet = await time_others(gateway, scenario, seconds / 2, None)
            noisy = await time_others(gateway, scenario, seconds * scenario.seconds, answers)
            await wait_until_idle(gateway)
            times = noisy.p99_ms / quiet.p99_ms
            rows.append(
                {
                    "The noisy agent sends": scenario.title,
                    "and gets": ", ".join(f"{n} {code}" for code, n in answers.most_common())
                    or "-",
                    "Other's calls": len(noisy.latencies),
                    "Errors": len(noisy.errors),
                    "p99 × quiet": f"{times:.1f} ({noisy.p99_ms:.0f} / {quiet.p99_ms:.0f} ms)",
                    "Slowest, ms": f"{max(noisy.latencies) * 1000:.0f}",
                    "Stop, ms": f"{noisy.stop_s * 1000:.0f}",
                    "Peak MiB so far": peak_mib(gateway),
                }
            )
            if noisy.errors or times > MOST_TIMES_QUIET or noisy.stop_s > MOST_STOP_S:
                missed.append(f"{scenario.name} {noisy.errors[0] if noisy.errors else ''}")
        tables.show("A noisy neighbour", rows)
    return missed


def main() -> None:
    known = list(scenarios(_TOKENS.for_agent("noisy", 86400)))
    parser = argparse.ArgumentParser("python -m benchmarks.noisy_neighbour", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each scenario")
    parser.add_argument("--only", nargs="+", choices=[scenario.name for scenario in known])
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    chosen = [scenario for scenario in known if scenario.name in (options.only or [scenario.name])]
    if missed := asyncio.run(run(chosen, options.seconds)):
        sys.exit("\n".join(["Missed a target:", *missed]))


if __name__ == "__main__":
    main()
