"""The task service's HTTP API."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from maf import jsontext
from maf.contracts import Json, Status
from maf.errors import ConfigError, MafError, NotFound, SessionError
from maf.service.queues import Queue
from maf.workflows.step import Step
from maf.workflows.tasks.record import Record, Ruling, Task
from maf.workflows.tasks.registry import Registry

_T = TypeVar("_T")

MAX_BODY_BYTES = 2**20
MAX_LISTED = 200

_CALLER = web.RequestKey("caller", str)
_MIN_TOKEN_LENGTH = 16
_POLL_S = 0.2
_STATUSES = {NotFound: 404, SessionError: 409, ConfigError: 400}


class _Cancel(msgspec.Struct, forbid_unknown_fields=True):
    compensate: bool = False


def read_callers(written: str) -> dict[str, str]:
    """Parse `NAME=TOKEN` pairs that are separated by commas or spaces."""
    callers = dict(pair.partition("=")[::2] for pair in written.replace(",", " ").split())
    if not callers or min(map(len, callers.values())) < _MIN_TOKEN_LENGTH:
        raise ConfigError(
            'Say who may call: export MAF_SERVICE_TOKENS="ana=$(openssl rand -hex 32)"'
        )
    return callers


class Api:
    def __init__(
        self,
        registry: Registry,
        queue: Queue,
        workflows: Mapping[str, Step],
        callers: Mapping[str, str],
    ) -> None:
        self._registry = registry
        self._queue = queue
        self._workflows = workflows
        self._callers = callers

    def app(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path != "/healthz" and not self._authenticate(request):
                return _problem(401, "Send a service token as 'Authorization: Bearer TOKEN'.")
            try:
                return await handler(request)
            except MafError as error:
                return _problem(
                    next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 503),
                    str(error),
                )
            except web.HTTPClientError as error:
                return _problem(error.status, error.reason)

        app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
        app.add_routes(
            [
                web.get("/healthz", _health),
                web.get("/v1/workflows", self._list_workflows),
                web.post("/v1/tasks", self._submit),
                web.get("/v1/tasks", self._list),
                web.get("/v1/tasks/{id}", self._show),
                web.get("/v1/tasks/{id}/events", self._events),
                web.post("/v1/tasks/{id}/rulings", self._rule),
                web.post("/v1/tasks/{id}/cancel", self._cancel),
            ]
        )
        return app

    def _authenticate(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        for name, token in self._callers.items():
            if scheme.lower() == "bearer" and hmac.compare_digest(
                ascii(given.strip()), ascii(token)
            ):
                request[_CALLER] = name
        return _CALLER in request

    async def _list_workflows(self, _: web.Request) -> web.Response:
        return _reply(
            {"workflows": {name: step.mermaid() for name, step in self._workflows.items()}}
        )

    async def _submit(self, request: web.Request) -> web.Response:
        body = await _body(request)
        if (
            not isinstance(workflow := body.pop("workflow", None), str)
            or workflow not in self._workflows
        ):
            raise ConfigError(f"'workflow' is one of: {', '.join(self._workflows)}.")
        return await self._enqueue(
            await self._registry.create(_convert(Task, body), workflow, queued=True)
        )

    async def _list(self, request: web.Request) -> web.Response:
        wanted = request.query.get("status", "").upper()
        if wanted not in ("", *Status):
            raise ConfigError(f"'status' is one of: {', '.join(Status)}.")
        records = [r for r in await self._registry.list_all() if wanted in ("", r.status)]
        return _reply(
            {"tasks": [_summary(record) for record in records[:MAX_LISTED]], "count": len(records)}
        )

    async def _show(self, request: web.Request) -> web.Response:
        record = await self._registry.require(request.match_info["id"])
        result = record.result()
        shown = ("summary", "output", "error", "waiting_for", "trace_id", "usage")
        return _reply(_summary(record) | {name: getattr(result, name) for name in shown})

    async def _events(self, request: web.Request) -> web.StreamResponse:
        record = await self._registry.require(request.match_info["id"])
        last = request.headers.get("Last-Event-ID", "")
        sent = int(last) if last.isascii() and last.isdigit() and len(last) < 10 else 0
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
        )
        await response.prepare(request)
        with suppress(ConnectionError, MafError):
            while request.transport and not request.transport.is_closing():
                for event in (event for event in record.events if event["number"] > sent):
                    await response.write(
                        b"id: %d\ndata: %s\n\n" % (event["number"], jsontext.encode(event))
                    )
                sent = record.event_count
                if record.has_ended:
                    break
                await asyncio.sleep(_POLL_S)
                record = await self._registry.require(record.task.id)
        return response

    async def _rule(self, request: web.Request) -> web.Response:
        ruling = replace(_convert(Ruling, await _body(request)), by=request[_CALLER])
        return await self._enqueue(await self._registry.rule(request.match_info["id"], ruling))

    async def _cancel(self, request: web.Request) -> web.Response:
        compensate = _convert(_Cancel, await _body(request)).compensate
        return await self._enqueue(
            await self._registry.cancel(request.match_info["id"], compensate=compensate)
        )

    async def _enqueue(self, record: Record) -> web.Response:
        if not record.has_ended:
            await self._queue.put(record.task.id, record.task.priority)
        return _reply(_summary(record), 202)


def health_app() -> web.Application:
    """Return an app with only `/healthz`, for a worker."""
    app = web.Application()
    app.add_routes([web.get("/healthz", _health)])
    return app


async def _health(_: web.Request) -> web.Response:
    return _reply({"status": "ok"})


async def _body(request: web.Request) -> dict[str, Json]:
    with suppress(ValueError):
        if isinstance(body := jsontext.loads((await request.read()).strip() or b"{}"), dict):
            return body
    raise ConfigError("The body must be a JSON object.")


def _convert(value_type: type[_T], body: dict[str, Json]) -> _T:
    if unknown := body.keys() - value_type.__annotations__.keys():
        raise ConfigError(f"Unknown fields: {', '.join(sorted(unknown))[:200]}.")
    try:
        return msgspec.convert(body, value_type)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{error}.") from None


def _summary(record: Record) -> dict[str, Json]:
    code = record.failure.code if record.failure else None
    return {
        "id": record.task.id,
        "workflow": record.workflow,
        "status": record.status,
        "code": code,
        "started_at": record.started_at,
    }


def _reply(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=jsontext.encode(value), status=status, content_type="application/json")


def _problem(status: int, detail: str) -> web.Response:
    body = jsontext.encode({"status": status, "detail": detail})
    return web.Response(body=body, status=status, content_type="application/problem+json")
