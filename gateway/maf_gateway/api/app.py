"""What both ports have: health, readiness, and errors as problem details."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from aiohttp import web

from maf_gateway.api import wire
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.gateway import Gateway
from maf_gateway.logs import log

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Port:
    def __init__(self, gateway: Gateway, routes: Iterable[web.RouteDef]) -> None:
        self._gateway = gateway
        self._app = web.Application()
        probes = web.get("/healthz", _health), web.get("/readyz", self._readiness)
        # Wrapping each handler once costs a call less than a middleware does.
        self._app.add_routes(
            web.route(
                route.method, route.path, partial(self._handle, route.handler), **route.kwargs
            )
            for route in (*probes, *routes, web.route("*", r"/{path:[\s\S]*}", _no_route))
        )

    async def runner(self) -> web.AppRunner:
        # No access log: a URL can hold personal data, and the audit has every call.
        runner = web.AppRunner(self._app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        return runner

    async def _handle(self, handler: _Handler, request: web.Request) -> web.StreamResponse:
        gateway = self._gateway
        try:
            if gateway.policies.current.issuers and (token := wire.bearer(request)):
                await gateway.issuers.learn_key_of(token)
            return await handler(request)
        except Refusal as refusal:
            return wire.problem(refusal)
        except Unavailable as error:
            log(logging.WARNING, "refused", code=Code.ERR765.name, reason=str(error))
            return wire.problem(unavailable(str(error)))

    async def _readiness(self, _: web.Request) -> web.Response:
        gateway = self._gateway
        if gateway.ready:
            return wire.json_reply({"status": "ready"})
        status = "draining" if gateway.handler.draining else "store_down"
        return wire.json_reply({"status": status, "down": sorted(gateway.background.down)}, 503)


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
