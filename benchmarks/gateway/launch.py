"""Starts the tool, the bare proxies and the gateways, each in a process of its own."""

from __future__ import annotations

import asyncio
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

from benchmarks.gateway import policies, revisions, traffic, usage, users
from benchmarks.gateway.setups import Setup
from maf_gateway.demo.process import COMMAND, GatewayProcess
from maf_gateway.stores import sqlite_fast, sqlite_ledger
from testbed import servers


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process
    ready_s: float
    requests: Iterator[bytes]
    is_right: Callable[[bytes], bool]
    stores: dict[str, psutil.Process] = field(default_factory=dict)
    sizes: dict[str, Callable[[], int]] = field(default_factory=dict)
    """In bytes: of the ledger, and of the fast state."""


def new_folder(stack: AsyncExitStack) -> Path:
    # Beside the project, since a temporary folder may be in memory, where a sync costs nothing.
    made = stack.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir="."))
    return Path(made).resolve()


async def start_mock_server(
    stack: AsyncExitStack, *arguments: str, module: str = "benchmarks.mock_servers"
) -> tuple[str, psutil.Process]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", module, *arguments, stdin=pipe, stdout=pipe
    )
    stack.push_async_callback(process.wait)
    stack.callback(process.kill)
    assert process.stdout
    return (await process.stdout.readline()).decode().strip(), psutil.Process(process.pid)


async def start_bare(stack: AsyncExitStack, setup: Setup, tool_url: str) -> Running:
    started = time.perf_counter()
    url, process = await start_mock_server(stack, "bare" + "-uvloop" * setup.uvloop, tool_url)
    ready_s = time.perf_counter() - started
    return Running(url, process, ready_s, traffic.requests(setup), traffic.is_clear)


async def start_gateway(stack: AsyncExitStack, setup: Setup, tool_url: str) -> Running:
    folder = new_folder(stack)
    (folder / "policy.yaml").write_text(policies.text_for(setup))
    users.write_keys(folder)
    env = {
        "MAF_POLICY": str(folder / "policy.yaml"),
        "MAF_STATE": str(folder / "state"),
        "MAF_SECRET": traffic.SECRET,
        "TOOL_URL": tool_url,
        "TOOL_TOKEN": secrets.token_hex(16),
    }
    stores = {}
    sizes: dict[str, Callable[[], int]] = {
        "ledger": partial(usage.sqlite_bytes, folder / "state" / sqlite_ledger.FILE),
        "fast": partial(usage.sqlite_bytes, folder / "state" / sqlite_fast.FILE),
    }
    if setup.shared:
        redis = stack.enter_context(servers.redis())
        postgres = stack.enter_context(servers.postgres(within=folder))
        env |= {"MAF_REDIS": redis.url, "MAF_POSTGRES": postgres.new_database()}
        postmaster = (postgres.folder / "data" / "postmaster.pid").read_text().split()[0]
        stores["Redis"] = psutil.Process(usage.redis_figure(redis, "process_id"))
        stores["PostgreSQL"] = psutil.Process(int(postmaster))
        sizes["ledger"] = partial(usage.postgres_bytes, env["MAF_POSTGRES"])
        sizes["fast"] = partial(usage.redis_figure, redis, "used_memory")
    command = revisions.command(setup.commit) if setup.commit else COMMAND
    started = time.perf_counter()
    gateway = await GatewayProcess.start(folder / "log", env, command)
    stack.push_async_callback(gateway.stop)
    return Running(
        gateway.url,
        psutil.Process(gateway.process.pid),
        time.perf_counter() - started,
        traffic.requests(setup),
        partial(traffic.is_right, setup),
        stores,
        # Another revision may keep its state in other files.
        {} if setup.commit else sizes,
    )
