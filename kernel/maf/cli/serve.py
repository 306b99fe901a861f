"""`maf serve` and `maf worker`."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, NamedTuple

from aiohttp import web
from typer import Option

from maf.agent.agent import Agent
from maf.agent.runtime import Resources, Runtime
from maf.agent.step import Step
from maf.cli.options import AgentsFile, Gateway, Token, echo
from maf.errors import ConfigError
from maf.service.api import Api
from maf.service.chats import ChatApi
from maf.service.http import application, read_callers
from maf.service.queues import open_queue
from maf.service.slack import SlackEntry
from maf.service.worker import Worker
from maf.stores.state import is_redis
from maf.workflows.agents_file import look_up
from maf.workflows.tasks.registry import Registry
from maf.workflows.workflows_file import load_workflows

_SLACK_SECRETS = ("SLACK_SIGNING_SECRET", "SLACK_BOT_TOKEN")
_Store = Annotated[
    str | None,
    Option(envvar="MAF_STATE_STORE", help="A redis:// URL, to share tasks with workers."),
]
_Host = Annotated[str, Option(envvar="MAF_SERVICE_HOST")]
_Concurrency = Annotated[int, Option(min=0, envvar="MAF_CONCURRENCY", help="Tasks to run at once.")]
_ModelRate = Annotated[float | None, Option(min=0.001, help="The limit for this process.")]


class _Listening(NamedTuple):
    host: str
    port: int
    callers: dict[str, str] | None = None
    """None for a worker, which serves its health alone."""
    applications: Sequence[str] = ()
    slack_agent: str | None = None


def serve(
    agents: AgentsFile = None,
    gateway: Gateway = None,
    token: Token = None,
    state_store: _Store = None,
    host: _Host = "127.0.0.1",
    port: Annotated[int, Option(envvar="MAF_SERVICE_PORT", min=0, max=65535)] = 8090,
    concurrency: _Concurrency = 50,
    model_calls_per_second: _ModelRate = None,
    application: Annotated[
        list[str] | None,
        Option(envvar="MAF_SERVICE_APPLICATIONS", help="A caller that may chat as any user."),
    ] = None,
    slack_agent: Annotated[
        str | None, Option(envvar="MAF_SLACK_AGENT", help="The agent that answers in Slack.")
    ] = None,
) -> None:
    """Serve tasks and chat sessions. With --concurrency 0, only workers run the tasks."""
    written = os.environ.get("MAF_SERVICE_TOKENS", "")
    callers = read_callers(written) if written or not slack_agent else {}
    if not (concurrency or is_redis(state_store)):
        raise ConfigError("Workers need --state-store redis://…; or give --concurrency.")
    runtime = Runtime(gateway, token, state_store)
    listening = _Listening(host, port, callers, application or [], slack_agent)
    asyncio.run(_work(runtime, agents, concurrency, model_calls_per_second, listening))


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
    listening = None if health_port is None else _Listening(host, health_port)
    asyncio.run(_work(runtime, agents, concurrency, model_calls_per_second, listening))


async def _work(
    runtime: Runtime,
    agents: Path | None,
    concurrency: int,
    throttle: float | None,
    listening: _Listening | None,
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
            host, port, callers = listening[:3]
            routes = [] if callers is None else Api(Registry(resources), queue, workflows).routes()
            if callers is not None:
                routes += _chat_routes(resources, workflows, listening, stack)
            app = application(routes, callers or {})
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


def _chat_routes(
    resources: Resources, steps: Mapping[str, Step], listening: _Listening, stack: AsyncExitStack
) -> list[web.RouteDef]:
    agents = {name: step for name, step in steps.items() if isinstance(step, Agent)}
    for agent in agents.values():
        agent._runtime = resources.given
    for name in set(listening.applications) - set(listening.callers or ()):
        raise ConfigError(f"--application {name}: MAF_SERVICE_TOKENS has no such caller.")
    routes = ChatApi(resources, agents, listening.applications).routes()
    if listening.slack_agent:
        secret, token = (os.environ.get(name, "").strip() for name in _SLACK_SECRETS)
        if not (secret and token):
            raise ConfigError(f"--slack-agent needs {' and '.join(_SLACK_SECRETS)}.")
        url = os.environ.get("SLACK_API_URL", "https://slack.com/api").rstrip("/")
        slack = SlackEntry(resources, look_up(agents, listening.slack_agent), secret, token, url)
        stack.push_async_callback(slack.close)
        routes += slack.routes()
    return routes
