"""The agent port's own routes: tools, approvals, messages and tasks."""

from __future__ import annotations

from typing import Any

from aiohttp import web

from maf_gateway.api import preconditions, reply_headers, wire
from maf_gateway.call import Call, Kind
from maf_gateway.gateway import Gateway
from maf_gateway.policy.model import Tool


def listing(tool: Tool) -> dict[str, Any]:
    """All that an agent may know of a tool: no address, credential or rule."""
    return {
        "name": tool.name,
        "description": tool.spec.description,
        "input_schema": preconditions.listed_schema(tool),
        "permission_level": tool.spec.permission_level,
        "effect": tool.effect,
        "requires": tool.spec.requires,
        "idempotency_key": tool.spec.idempotency_key,
        **({"runs_in": "client"} if tool.runs_in_client else {}),
    }


class RestApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/tools", self._list_tools),
            # Any name at all is a call, so that an invented one is always ERR711.
            web.post(r"/v1/tools/{name:[\s\S]+}", self._call_tool),
            web.get("/v1/approvals/{id}", self._approval),
            web.post("/v1/approvals/{id}/withdraw", self._withdraw),
            web.post("/v1/messages", self._hand_off),
            web.post("/v1/tasks", self._open_task),
            web.post("/v1/tasks/{id}/close", self._close_task),
            web.post("/v1/tasks/{id}/scope", self._widen_scope),
            web.post("/v1/tasks/{id}/unmask", self._unmask),
            web.get("/v1/tasks/{task}/approvals/{id}", self._to_confirm),
            web.post("/v1/tasks/{task}/approvals/{id}/{verb:approve|reject}", self._confirm),
        ]

    def _call(self, request: web.Request, kind: Kind = Kind.ACTION) -> Call:
        return wire.call_from(request, "rest", self._gateway.policies.current, kind)

    async def _list_tools(self, request: web.Request) -> web.Response:
        gateway = self._gateway
        agent = gateway.agent_of(gateway.policies.current, wire.bearer(request))
        return wire.json_reply({"tools": list(map(listing, gateway.kill_switches.tools_of(agent)))})

    async def _call_tool(self, request: web.Request) -> web.Response:
        call = self._call(request, Kind.TOOL)
        call.name = request.match_info["name"]
        preconditions.take_from_headers(request, call)
        return reply_headers.for_rest(request, await self._gateway.run(call))

    async def _approval(self, request: web.Request) -> web.Response:
        call, approval_id = self._call(request), request.match_info["id"]
        shown = await self._gateway.approvals.for_agent(call, approval_id)
        if error := shown.get("error"):
            shown["error"] = wire.problem_document(error, shown["run"]["call_id"])
        return wire.json_reply(shown)

    async def _withdraw(self, request: web.Request) -> web.Response:
        call, approval_id = self._call(request), request.match_info["id"]
        return wire.reply(await self._gateway.approvals.withdraw(call, approval_id))

    async def _hand_off(self, request: web.Request) -> web.Response:
        return wire.reply(await self._gateway.run(self._call(request, Kind.HANDOFF)))

    async def _open_task(self, request: web.Request) -> web.Response:
        return wire.reply(await self._gateway.tasks.open_task(self._call(request)))

    async def _widen_scope(self, request: web.Request) -> web.Response:
        call = self._call(request)
        call.task_id = request.match_info["id"]
        return wire.reply(await self._gateway.scopes.widen(call))

    async def _close_task(self, request: web.Request) -> web.Response:
        call = self._call(request)
        call.task_id = request.match_info["id"]
        return wire.reply(await self._gateway.tasks.close_task(call))

    async def _to_confirm(self, request: web.Request) -> web.Response:
        call, named = self._call(request), request.match_info
        call.task_id = named["task"]
        return wire.json_reply(await self._gateway.confirmations.held(call, named["id"]))

    async def _confirm(self, request: web.Request) -> web.Response:
        call, named = self._call(request), request.match_info
        call.task_id, approve = named["task"], named["verb"] == "approve"
        return wire.reply(
            await self._gateway.confirmations.decide(call, named["id"], approve=approve)
        )

    async def _unmask(self, request: web.Request) -> web.Response:
        call = self._call(request)
        call.task_id = request.match_info["id"]
        return wire.reply(await self._gateway.unmasking.unmask(call))
