"""The service's routes for tasks."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec
from aiohttp import web

from maf import jsontext
from maf.agent.step import Step
from maf.contracts import Json, Status
from maf.errors import ConfigError, MafError
from maf.service.http import CALLER, EVENT_STREAM, body_of, convert, reply
from maf.service.queues import Queue
from maf.workflows.tasks.record import Record, Ruling, Task
from maf.workflows.tasks.registry import Registry

MAX_LISTED = 200

_POLL_S = 0.2


class _Cancel(msgspec.Struct, forbid_unknown_fields=True):
    compensate: bool = False


class Api:
    def __init__(
        self,
        registry: Registry,
        queue: Queue,
        workflows: Mapping[str, Step],
    ) -> None:
        self._registry = registry
        self._queue = queue
        self._workflows = workflows

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/workflows", self._list_workflows),
            web.post("/v1/tasks", self._submit),
            web.get("/v1/tasks", self._list),
            web.get("/v1/tasks/{id}", self._show),
            web.get("/v1/tasks/{id}/events", self._events),
            web.post("/v1/tasks/{id}/rulings", self._rule),
            web.post("/v1/tasks/{id}/cancel", self._cancel),
            web.post("/v1/tasks/{id}/retry", self._retry),
        ]

    async def _list_workflows(self, _: web.Request) -> web.Response:
        return reply(
            {"workflows": {name: step.mermaid() for name, step in self._workflows.items()}}
        )

    async def _submit(self, request: web.Request) -> web.Response:
        body = await body_of(request)
        if (
            not isinstance(workflow := body.pop("workflow", None), str)
            or workflow not in self._workflows
        ):
            raise ConfigError(f"'workflow' is one of: {', '.join(self._workflows)}.")
        return await self._enqueue(
            await self._registry.create(convert(Task, body), workflow, queued=True)
        )

    async def _list(self, request: web.Request) -> web.Response:
        wanted = request.query.get("status", "").upper()
        if wanted not in ("", *Status):
            raise ConfigError(f"'status' is one of: {', '.join(Status)}.")
        records = [r for r in await self._registry.list_all() if wanted in ("", r.status)]
        return reply(
            {"tasks": [_summary(record) for record in records[:MAX_LISTED]], "count": len(records)}
        )

    async def _show(self, request: web.Request) -> web.Response:
        record = await self._registry.require(request.match_info["id"])
        result = record.result()
        shown = ("summary", "output", "error", "waiting_for", "trace_id", "usage")
        return reply(_summary(record) | {name: getattr(result, name) for name in shown})

    async def _events(self, request: web.Request) -> web.StreamResponse:
        record = await self._registry.require(request.match_info["id"])
        last = request.headers.get("Last-Event-ID", "")
        sent = int(last) if last.isascii() and last.isdigit() and len(last) < 10 else 0
        response = web.StreamResponse(headers=EVENT_STREAM)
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
        ruling = replace(convert(Ruling, await body_of(request)), by=request[CALLER])
        return await self._enqueue(await self._registry.rule(request.match_info["id"], ruling))

    async def _cancel(self, request: web.Request) -> web.Response:
        compensate = convert(_Cancel, await body_of(request)).compensate
        return await self._enqueue(
            await self._registry.cancel(request.match_info["id"], compensate=compensate)
        )

    async def _retry(self, request: web.Request) -> web.Response:
        return await self._enqueue(await self._registry.retry(request.match_info["id"]))

    async def _enqueue(self, record: Record) -> web.Response:
        if not record.has_ended:
            await self._queue.put(record.task.id, record.task.priority)
        return reply(_summary(record), 202)


def _summary(record: Record) -> dict[str, Json]:
    code = record.failure.code if record.failure else None
    return {
        "id": record.task.id,
        "workflow": record.workflow,
        "status": record.status,
        "code": code,
        "started_at": record.started_at,
    }
