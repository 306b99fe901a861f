"""What both ports have: health, readiness, and errors as problem details."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from aiohttp import web

from maf_gateway.api import wire
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.gateway import Gateway
from maf_gateway.logs import log

_Reply = Awaitable[web.StreamResponse]


class Port:
    def __init__(
        self,
        gateway: Gateway,
        routes: Iterable[web.RouteDef],
        shortcut: Callable[[web.Request], _Reply | None] = lambda _: None,
    ) -> None:
        """`shortcut` may answer a request before the router sees it."""
        self._gateway, self._shortcut = gateway, shortcut
        self._app = web.Application()
        self._app.add_routes([web.get("/healthz", _health), web.get("/readyz", self._readiness)])
        self._app.add_routes(routes)

    async def runner(self) -> web.AppRunner:
        # No access log: a URL can hold personal data, and the audit has every call.
        runner = web.AppRunner(self._app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        assert runner.server
        # As a middleware behind the router, this would cost a twentieth of a call.
        runner.server.request_handler = partial(self._handle, runner.server.request_handler)
        return runner

    async def _handle(self, route: Callable[[Any], _Reply], request: Any) -> web.StreamResponse:
        gateway = self._gateway
        try:
            if gateway.policies.current.issuers and (token := wire.bearer(request)):
                await gateway.issuers.learn_key_of(token)
            return await (self._shortcut(request) or route(request))
        except Refusal as refusal:
            return wire.problem(refusal)
        except Unavailable as error:
            log(logging.WARNING, "refused", code=Code.ERR765.name, reason=str(error))
            return wire.problem(unavailable(str(error)))
        except web.HTTPNotFound:
            return wire.problem(Refusal(Code.ERR772, "This port has no such route."))
        except web.HTTPMethodNotAllowed as error:
            response = wire.problem(Refusal(Code.ERR774, f"Use {error.headers['Allow']} here."))
            response.headers["Allow"] = error.headers["Allow"]
            return response

    async def _readiness(self, _: web.Request) -> web.Response:
        gateway = self._gateway
        if gateway.ready:
            return wire.json_reply({"status": "ready"})
        status = "draining" if gateway.desk.draining else "store_down"
        return wire.json_reply({"status": status, "down": sorted(gateway.background.down)}, 503)


async def _health(_: web.Request) -> web.Response:
    return wire.json_reply({"status": "ok"})
