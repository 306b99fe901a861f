"""Runs a gateway on its two ports until it is told to stop."""

from __future__ import annotations

import asyncio
import gc
import logging
import resource
import signal
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from maf_gateway.api.admin import AdminApi
from maf_gateway.api.app import Port
from maf_gateway.api.client_tools import ClientToolsApi
from maf_gateway.api.console.endpoint import ConsoleApi
from maf_gateway.api.mcp.endpoint import McpApi
from maf_gateway.api.models.routes import ModelApi
from maf_gateway.api.operators import OperatorApi
from maf_gateway.api.proxy import ProxyApi
from maf_gateway.api.rest import RestApi
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.extras import require_extra
from maf_gateway.gateway import Gateway, assemble
from maf_gateway.logs import log
from maf_gateway.stores.opening import Locations

_EXPORT_S = 1


@dataclass(frozen=True)
class Settings:
    policy: Path
    stores: Locations
    host: str = "127.0.0.1"
    port: int = 0
    admin_host: str | None = None
    admin_port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    drain_s: float = 35
    otlp: str | None = None
    metrics_token: str | None = field(default=None, repr=False)
    otlp_logs: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Running:
    gateway: Gateway
    url: str
    admin_url: str


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Running]:
    tls = _tls(settings)
    keys = [path for path in (settings.tls_cert, settings.tls_key) if path]
    async with (
        assemble(settings.policy, settings.stores, keys, settings.otlp) as gateway,
        AsyncExitStack() as stack,
    ):
        if settings.otlp_logs:
            _export_audit(stack, gateway, settings.otlp_logs)
        await gateway.background.check_stores()
        if gateway.background.down:
            raise SetupError(f"Cannot start: {'; '.join(gateway.background.down.values())}.")
        await gateway.read_switches()
        await gateway.env.interruptions.start()
        stack.push_async_callback(gateway.env.interruptions.stop)
        stack.push_async_callback(_cancel, asyncio.create_task(gateway.background.run()))

        admin, agents = _ports(gateway, settings.metrics_token)
        admin_host = settings.admin_host or settings.host
        admin_url = await _listen(stack, admin, admin_host, settings.admin_port, tls)
        url = await _listen(stack, agents, settings.host, settings.port, tls)
        try:
            yield Running(gateway, url, admin_url)
        finally:
            # The ports stay open meanwhile, to fail readiness and to turn new calls away.
            if cut_off := await gateway.handler.drain(settings.drain_s):
                log(logging.WARNING, "calls_cut_off", calls=cut_off)
            with suppress(Unavailable):
                await gateway.handler.strangers.record_counts(
                    gateway.policies.current, at_once=True
                )
                await gateway.handler.statistics.flush()


async def serve(settings: Settings) -> None:
    # The usual soft limit of 1,024 open files is below the limit on calls in flight.
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    async with running(settings) as up:
        loop.add_signal_handler(signal.SIGHUP, up.gateway.policies.reload_soon)
        gc.freeze()  # What start-up built lives for good.
        version = up.gateway.policies.current.version
        log(logging.INFO, "ready", url=up.url, admin_url=up.admin_url, policy_version=version)
        await stop.wait()
        log(logging.INFO, "draining")
    log(logging.INFO, "stopped")


def _export_audit(stack: AsyncExitStack, gateway: Gateway, collector: str) -> None:
    require_extra("otel", "--otlp-logs")
    from maf_gateway.audit.otlp_logs import OtlpLogExporter

    ledger, policies = gateway.stores.ledger, gateway.policies
    exporter = OtlpLogExporter(
        collector, ledger, gateway.metrics, lambda: policies.current.outbound_proxy
    )
    stack.push_async_callback(exporter.close)
    gateway.background.every(_EXPORT_S, exporter.export)


def _is_own_error(record: logging.LogRecord) -> bool:
    """Broken HTTP gets a 400. Anyone can send it, and must not fill the log with errors."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _ports(gateway: Gateway, metrics_token: str | None) -> tuple[Port, Port]:
    admin = AdminApi(gateway, metrics_token).routes()
    admin += OperatorApi(gateway).routes() + ConsoleApi(gateway).routes()
    apis = (RestApi, ClientToolsApi, ProxyApi, McpApi, ModelApi)
    agents = [route for api in apis for route in api(gateway).routes()]
    return Port(gateway, admin, for_agents=False), Port(gateway, agents, for_agents=True)


async def _listen(
    stack: AsyncExitStack, port: Port, host: str, number: int, tls: ssl.SSLContext | None
) -> str:
    logging.getLogger("aiohttp.server").addFilter(_is_own_error)
    try:
        number = await stack.enter_async_context(port.listening(host, number, tls))
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{number}: {error.strerror}.") from None
    return str(URL.build(scheme="https" if tls else "http", host=host, port=number))


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise SetupError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SetupError(
            f"Cannot load --tls-cert and --tls-key as PEM: {error.strerror}."
        ) from None
    return context
