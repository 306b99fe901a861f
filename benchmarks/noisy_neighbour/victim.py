"""The second agent and the admin, in a process that the noisy agent's own load cannot slow.

python -m benchmarks.noisy_neighbour.victim URL ADMIN_URL TOOL SECONDS
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import sys
import time

import aiohttp

from benchmarks import load

_PAUSE_S = 0.005


async def main(url: str, admin_url: str, tool: str, seconds: str) -> None:
    """Calls one at a time, and then has the admin stop the noisy agent, on a new connection."""
    results, agent = load.Results(), {"Authorization": f"Bearer {os.environ['AGENT_TOKEN']}"}
    arguments = {"shop": "north", "date_range": "2026-03-20"} if tool == "query_orders" else {}
    print("ready", flush=True)
    ends = time.monotonic() + float(seconds)
    async with aiohttp.ClientSession(url, headers=agent) as session:
        for number in itertools.takewhile(lambda _: time.monotonic() < ends, itertools.count()):
            task, started = {"MAF-Task-Id": f"{ends:.0f}-{number // 10}"}, time.perf_counter()
            try:
                async with session.post(f"/v1/tools/{tool}", json=arguments, headers=task) as reply:
                    body = await reply.read()
                if reply.status != 200:
                    results.errors.append(load.describe(reply.status, body))
            except aiohttp.ClientError as error:
                results.errors.append(repr(error))
            results.latencies.append(time.perf_counter() - started)
            await asyncio.sleep(_PAUSE_S)
    admin, started = {"Authorization": f"Bearer {os.environ['ADMIN_TOKEN']}"}, time.perf_counter()
    async with aiohttp.request(
        "POST", f"{admin_url}/admin/agents/noisy/stop", headers=admin
    ) as stop:
        if stop.status != 200:
            results.errors.append(f"the stop got {load.describe(stop.status, await stop.read())}")
    print(json.dumps({**vars(results), "stop_s": time.perf_counter() - started}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
