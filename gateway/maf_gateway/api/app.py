"""What both ports have: admission, health, readiness, and errors as problem details."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import cast

from aiohttp import web

from maf_gateway.admission.tickets import FREE_BYTES, Ticket, use_ticket
from maf_gateway.api import wire
from maf_gateway.api.connections import (
    HEAD_TIMEOUT_S,
    MAX_UNHANDLED_BYTES,
    READ_BYTES,
    Connection,
    Connections,
    head_too_large,
)
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.gateway import Gateway
from maf_gateway.logs import log
from maf_gateway.upstreams.on_behalf_of import public_keys

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_AGENTS_CONNECTIONS = 4096
_OPERATORS_CONNECTIONS = 512
_UNSENT_BYTES_IN_KERNEL = 128 * 1024
_LARGE_UPLOAD_BYTES = 64 * 1024
_OPERATORS = "/operators"


class Port:
    def __init__(
        self, gateway: Gateway, routes: Iterable[web.RouteDef], *, for_agents: bool
    ) -> None:
        self._gateway, self._for_agents = gateway, for_agents
        self._scheduler = gateway.admission.scheduler
        self._app = web.Application()
        self._app.add_routes([web.get("/healthz", _health), web.get("/readyz", self._readiness)])
        self._public_keys = public_keys(gateway.stores.keyring)
        self._app.add_routes([web.get("/.well-known/jwks.json", self._jwks)])
        # Wrapping each handler once costs a call less than a middleware does.
        self._app.add_routes(
            web.route(
                route.method, route.path, partial(self._handle, route.handler), **route.kwargs
            )
            for route in (*routes, web.route("*", r"/{path:[\s\S]*}", _no_route))
        )

    @asynccontextmanager
    async def listening(
        self, host: str, port: int, tls: ssl.SSLContext | None
    ) -> AsyncIterator[int]:
        """Gives the number of the port."""
        runner = web.AppRunner(
            self._app,
            # A URL can hold personal data, and the audit has every call.
            access_log=None,
            shutdown_timeout=1,
            # aiohttp would inflate a body before its sender is known, and even to discard it.
            auto_decompress=False,
            read_bufsize=READ_BYTES // 2,
            # Never reached: `Connection` refuses sooner, and does not quote the header.
            max_line_size=2 * MAX_UNHANDLED_BYTES,
            max_field_size=2 * MAX_UNHANDLED_BYTES,
        )
        await runner.setup()
        assert runner.server
        connections = Connections(runner.server, self._most_connections, self._scheduler)
        sweeping = asyncio.create_task(connections.cut_off_slow_ones())
        try:
            server = await asyncio.get_running_loop().create_server(
                connections.accept,
                host,
                port,
                ssl=tls,
                ssl_handshake_timeout=HEAD_TIMEOUT_S if tls else None,
                backlog=2048,
            )
            # Otherwise the kernel would buffer megabytes of each reply that is never read.
            for listener in server.sockets if hasattr(socket, "TCP_NOTSENT_LOWAT") else ():
                with suppress(OSError):
                    option = socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT
                    listener.setsockopt(*option, _UNSENT_BYTES_IN_KERNEL)
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                server.close()
        finally:
            sweeping.cancel()
            await runner.cleanup()

    def _most_connections(self) -> int:
        if not self._for_agents:
            return _OPERATORS_CONNECTIONS
        return max(_AGENTS_CONNECTIONS, 2 * self._gateway.admission.calls.capacity)

    async def _handle(self, handler: _Handler, request: web.Request) -> web.StreamResponse:
        gateway, token = self._gateway, wire.bearer(request)
        if token and gateway.policies.current.issuers:
            await gateway.issuers.learn_key_of(token)
        ticket = gateway.admit(token) if self._for_agents else Ticket(_OPERATORS, self._scheduler)
        use_ticket(ticket)
        fits = True
        if transport := request.transport:
            connection = cast(Connection, transport.get_protocol())
            fits = connection.begin(ticket, request)
        else:
            ticket.leave()
        try:
            if turn := self._scheduler.arrive(ticket.owner):
                await turn
            if self._scheduler.is_contended and _is_large_upload(request):
                await self._scheduler.pace_upload(ticket.owner)
            try:
                response = await handler(request) if fits else wire.problem(head_too_large())
            except Refusal as refusal:
                response = wire.problem(refusal)
            except Unavailable as error:
                log(logging.WARNING, "refused", code=Code.ERR765.name, reason=str(error))
                response = wire.problem(unavailable(str(error)))
            if (size := response.content_length or 0) > FREE_BYTES:
                await _send(request, response, ticket, size)
            return response
        finally:
            ticket.close()
            if transport:
                connection.ticket = None

    async def _jwks(self, _: web.Request) -> web.Response:
        return wire.json_reply(self._public_keys)

    async def _readiness(self, _: web.Request) -> web.Response:
        gateway = self._gateway
        if gateway.ready:
            return wire.json_reply({"status": "ready"})
        status = "draining" if gateway.handler.draining else "store_down"
        return wire.json_reply({"status": status, "down": sorted(gateway.background.down)}, 503)


def _is_large_upload(request: web.Request) -> bool:
    size = request.content_length or _LARGE_UPLOAD_BYTES
    return size >= _LARGE_UPLOAD_BYTES and not request.content.is_eof()


async def _send(request: web.Request, reply: web.StreamResponse, ticket: Ticket, size: int) -> None:
    """The reply counts against the memory budget until its client has taken it."""
    ticket.hold_only(2 * size)  # The transport has a copy.
    with suppress(ConnectionError):
        await reply.prepare(request)
        await reply.write_eof()
    # aiohttp keeps a connection's last reply until the next request.
    if isinstance(reply, web.Response):
        reply.body = None


async def _health(_: web.Request) -> web.Response:
    return wire.json_reply({"status": "ok"})


async def _no_route(request: web.Request) -> web.Response:
    methods: set[str] = set()
    for resource in request.app.router.resources():
        if resource is not request.match_info.route.resource:
            methods |= (await resource.resolve(request))[1]
    if not methods:
        return wire.problem(Refusal(Code.ERR772, "This port has no such route."))
    allowed = ",".join(sorted(methods))
    response = wire.problem(Refusal(Code.ERR774, f"Use {allowed} here."))
    response.headers["Allow"] = allowed
    return response
