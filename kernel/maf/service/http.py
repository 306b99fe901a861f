"""What the service's routes share: who is calling, JSON in and out, and errors."""

from __future__ import annotations

import hmac
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from maf import jsontext
from maf.contracts import Json
from maf.errors import ConfigError, MafError, NotFound, SessionError

_T = TypeVar("_T")

MAX_BODY_BYTES = 2**20
SLACK_EVENTS = "/v1/slack/events"
CALLER = web.RequestKey("caller", str)
EVENT_STREAM = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}

_MIN_TOKEN_LENGTH = 16
_STATUSES = {NotFound: 404, SessionError: 409, ConfigError: 400}
# Slack signs its requests, and sends no token.
_OPEN = ("/healthz", SLACK_EVENTS)


def read_callers(written: str) -> dict[str, str]:
    """Parse `NAME=TOKEN` pairs that are separated by commas or spaces."""
    callers = dict(pair.partition("=")[::2] for pair in written.replace(",", " ").split())
    if not callers or min(map(len, callers.values())) < _MIN_TOKEN_LENGTH:
        raise ConfigError(
            'Say who may call: export MAF_SERVICE_TOKENS="ana=$(openssl rand -hex 32)"'
        )
    return callers


def application(routes: Iterable[web.RouteDef], callers: Mapping[str, str]) -> web.Application:
    """It always has `/healthz`."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN and not _authenticate(request, callers):
            return problem(401, "Send a service token as 'Authorization: Bearer TOKEN'.")
        try:
            return await handler(request)
        except MafError as error:
            return problem(status_of(error), str(error))
        except web.HTTPClientError as error:
            return problem(error.status, error.reason)

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.get("/healthz", _health), *routes])
    return app


def status_of(error: MafError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def _authenticate(request: web.Request, callers: Mapping[str, str]) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    for name, token in callers.items():
        if scheme.lower() == "bearer" and hmac.compare_digest(ascii(given.strip()), ascii(token)):
            request[CALLER] = name
    return CALLER in request


async def _health(_: web.Request) -> web.Response:
    return reply({"status": "ok"})


async def body_of(request: web.Request) -> dict[str, Json]:
    with suppress(ValueError):
        if isinstance(body := jsontext.loads((await request.read()).strip() or b"{}"), dict):
            return body
    raise ConfigError("The body must be a JSON object.")


def convert(value_type: type[_T], body: dict[str, Json]) -> _T:
    if unknown := body.keys() - value_type.__annotations__.keys():
        raise ConfigError(f"Unknown fields: {', '.join(sorted(unknown))[:200]}.")
    try:
        return msgspec.convert(body, value_type)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{error}.") from None


def reply(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=jsontext.encode(value), status=status, content_type="application/json")


def problem(status: int, detail: str) -> web.Response:
    body = jsontext.encode({"status": status, "detail": detail})
    return web.Response(body=body, status=status, content_type="application/problem+json")
