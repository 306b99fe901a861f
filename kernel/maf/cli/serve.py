"""`maf serve` and `maf worker`."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from aiohttp import web
from typer import Option

from maf.agent.runtime import Runtime
from maf.cli.options import AgentsFile, Gateway, Token, echo
from maf.errors import ConfigError
from maf.service.api import Api, health_app, read_callers
from maf.service.queues import open_queue
from maf.service.worker import Worker
from maf.stores.state import is_redis
from maf.workflows.tasks.registry import Registry
from maf.workflows.workflows_file import load_workflows

_Store = Annotated[
    str | None,
    Option(envvar="MAF_STATE_STORE", help="A redis:// URL, to share tasks with workers."),
]
_Host = Annotated[str, Option(envvar="MAF_SERVICE_HOST")]
_Concurrency = Annotated[int, Option(min=0, envvar="MAF_CONCURRENCY", help="Tasks to run at once.")]
_ModelRate = Annotated[float | None, Option(min=0.001, help="The limit for this process.")]


def serve(
    agents: AgentsFile = None,
    gateway: Gateway = None,
    token: Token = None,
    state_store: _Store = None,
    host: _Host = "127.0.0.1",
    port: Annotated[int, Option(envvar="MAF_SERVICE_PORT", min=0, max=65535)] = 8090,
    concurrency: _Concurrency = 50,
    model_calls_per_second: _ModelRate = None,
) -> None:
    """Serve the task API and run its tasks. With --concurrency 0, only workers run them."""
    callers = read_callers(os.environ.get("MAF_SERVICE_TOKENS", ""))
    if not (concurrency or is_redis(state_store)):
        raise ConfigError("Workers need --state-store redis://…; or give --concurrency.")
    runtime = Runtime(gateway, token, state_store)
    asyncio.run(_work(runtime, agents, concurrency, model_calls_per_second, (host, port, callers)))


def worker(
    agents: AgentsFile = None,
    gateway: Gateway = None,
    token: Token = None,
    state_store: _Store = None,
    host: _Host = "127.0.0.1",
    health_port: Annotated[
        int | None, Option(envvar="MAF_HEALTH_PORT", min=0, max=65535, help="Serve /healthz here.")
    ] = None,
    concurrency: _Concurrency = 50,
    model_calls_per_second: _ModelRate = None,
) -> None:
    """Run the tasks that `maf serve` has queued on Redis."""
    if not is_redis(state_store):
        raise ConfigError("A worker needs --state-store redis://…. `maf serve` alone needs none.")
    runtime = Runtime(gateway, token, state_store)
    listening = None if health_port is None else (host, health_port, None)
    asyncio.run(_work(runtime, agents, concurrency, model_calls_per_second, listening))


async def _work(
    runtime: Runtime,
    agents: Path | None,
    concurrency: int,
    throttle: float | None,
    listening: tuple[str, int, dict[str, str] | None] | None,
) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    workflows, stop = load_workflows(agents), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with runtime as resources, AsyncExitStack() as stack:
        if concurrency:
            resources.gateway()
        queue, where = await open_queue(resources), "as a worker"
        if listening:
            host, port, callers = listening
            registry = Registry(resources)
            app = Api(registry, queue, workflows, callers).app() if callers else health_app()
            # A token that lists many groups is past aiohttp's own limit on a header.
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_field_size=2**15)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
            where = f"on http://{host}:{runner.addresses[0][1]}"
        working = Worker(resources, queue, workflows, concurrency, throttle)
        echo(f"Ready {where}")
        await working.run(stop)
