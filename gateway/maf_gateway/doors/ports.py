"""What both ports have: health, readiness, and errors as problem details."""

from __future__ import annotations

import logging
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from maf_gateway.assembly import Gateway
from maf_gateway.doors import wire
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.logs import log


async def _handle(gateway: Gateway, request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if gateway.policies.current.issuers and (token := wire.bearer(request)):
            await gateway.issuers.learn_key_of(token)
        return await handler(request)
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


def new_app(gateway: Gateway) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return wire.json_reply({"status": "ok"})

    async def readiness(_: web.Request) -> web.Response:
        if gateway.ready:
            return wire.json_reply({"status": "ready"})
        status = "draining" if gateway.desk.draining else "store_down"
        return wire.json_reply({"status": status, "down": sorted(gateway.upkeep.down)}, 503)

    app = web.Application(middlewares=[web.middleware(partial(_handle, gateway))])
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness)])
    return app
