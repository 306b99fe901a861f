"""Many tasks at once on several workers, one of which is killed midway.

python -m benchmarks.workers [--tasks N] [--workers N] [--waves N]
"""

from __future__ import annotations

import argparse
import asyncio
import secrets
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from maf_gateway.demo.process import GatewayProcess, environment
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Role, Tokens
from testbed import servers

POLICY = str(Path(__file__).with_suffix(".yaml"))

_PATIENCE_S = 600


@dataclass
class Tool:
    """Counts each task's effects, and answers nobody until a whole wave is in flight."""

    effects: Counter[tuple[str, str]] = field(default_factory=Counter)
    everyone_is_in: asyncio.Event = field(default_factory=asyncio.Event)

    async def act(self, request: web.Request) -> web.Response:
        self.effects[request.headers["traceparent"].split("-")[1], request.path] += 1
        await self.everyone_is_in.wait()
        return web.json_response({})


async def start(
    stack: AsyncExitStack, env: dict[str, str], *arguments: str
) -> tuple[psutil.Process, str]:
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "maf",
        *arguments,
        env=environment(env),
        stdout=asyncio.subprocess.PIPE,
    )

    async def stop() -> None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()

    stack.push_async_callback(stop)
    assert process.stdout
    return psutil.Process(process.pid), (await process.stdout.readline()).decode().split()[-1]


async def run(tasks: int, workers: int, waves: int) -> bool:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tool, secret, caller = Tool(), secrets.token_hex(32), secrets.token_hex(16)
        (app := web.Application()).router.add_post("/{name}", tool.act)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        own = {"MAF_POLICY": POLICY, "MAF_SECRET": secret, "MAF_STATE": str(folder / "gateway")}
        gateway = await GatewayProcess.start(
            folder / "log", own | {"TOOL_URL": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        )
        stack.push_async_callback(gateway.stop)
        env = {
            "MAF_AGENTS": POLICY,
            "MAF_GATEWAY_URL": gateway.url,
            "MAF_TOKEN": Tokens(Keyring(secret)).for_operator("workers", Role.ORCHESTRATOR, 3600),
            "MAF_STATE": str(folder),
            "MAF_STATE_STORE": stack.enter_context(servers.redis()).url,
            "MAF_KERNEL_SECRET": secrets.token_hex(32),
            "MAF_SERVICE_TOKENS": f"bench={caller}",
        }
        _, url = await start(stack, env, "serve", "--port", "0", "--concurrency", "0")
        http = await stack.enter_async_context(
            aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {caller}"})
        )
        room = str(-(-tasks // (workers - 1)))
        processes = [
            (await start(stack, env, "worker", "--concurrency", room))[0] for _ in range(workers)
        ]

        async def count(status: str) -> int:
            async with http.get(f"/v1/tasks?status={status}") as response:
                return int((await response.json())["count"])

        print(
            "| Wave | Tasks | Completed | Effects | Twice | Seconds | Largest worker, MB |\n"
            + "|---" * 7
            + "|"
        )
        for wave in range(1, waves + 1):
            started, largest, before = time.monotonic(), 0, tool.effects.total()
            arrived = before
            for _ in range(tasks):
                (
                    await http.post(
                        "/v1/tasks", json={"workflow": "booking"}, raise_for_status=True
                    )
                ).release()
            while await count("completed") + await count("failed") < tasks * wave:
                if time.monotonic() > started + _PATIENCE_S:
                    break
                largest = max(largest, *(worker.memory_info().rss for worker in processes))
                # Past the agent's share of connections to the tool, calls wait at the gateway.
                earlier, arrived = arrived, tool.effects.total()
                if (
                    not tool.everyone_is_in.is_set()
                    and not await count("pending")
                    and before < earlier == arrived
                ):
                    tool.everyone_is_in.set()
                    if wave == 1:
                        processes.pop(0).kill()
                await asyncio.sleep(2)
            tool.everyone_is_in.clear()
            twice = sum(times > 1 for times in tool.effects.values())
            row = (
                wave,
                tasks,
                await count("completed") - tasks * (wave - 1),
                tool.effects.total() - before,
                twice,
            )
            cost = (round(time.monotonic() - started), largest // 10**6)
            print(f"| {' | '.join(map(str, row + cost))} |")
        return await count("completed") == tasks * waves == tool.effects.total() / 2 and not twice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--waves", type=int, default=3, help="the worker dies in the first")
    options = parser.parse_args()
    sys.exit(not asyncio.run(run(options.tasks, options.workers, options.waves)))


if __name__ == "__main__":
    main()
