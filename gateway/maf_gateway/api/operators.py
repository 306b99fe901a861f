"""The admin port's routes for acting: approvals, kill switches, unknown outcomes and rollback."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from maf_gateway.admin.kill_switches import Verb
from maf_gateway.api import wire
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.tokens import READERS, Operator, Role

_SWITCHES: dict[str, tuple[Verb, ...]] = {
    "agents": ("stop", "restore"),
    "tools": ("disable", "enable"),
    "models": ("disable", "enable"),
}


class OperatorApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/admin/approvals", self._approvals),
            web.get("/admin/approvals/{id}", self._approval),
            web.post("/admin/approvals/{id}/approve", partial(self._decide, True)),
            web.post("/admin/approvals/{id}/reject", partial(self._decide, False)),
            web.get("/admin/agents", self._agents),
            web.get("/admin/tools", self._tools),
            web.get("/admin/models", self._models),
            *(
                # A model's name may hold a slash.
                web.post(
                    f"/admin/{section}/{{name:.+}}/{verb}", partial(self._switch, section, verb)
                )
                for section, verbs in _SWITCHES.items()
                for verb in verbs
            ),
            web.post("/admin/tokens/revoke", self._revoke),
            web.get("/admin/tokens/revocations", self._revocations),
            web.get("/admin/calls/unknown", self._unknown),
            web.post("/admin/calls/{id}/resolve", self._resolve),
            web.post("/admin/tasks/{id}/rollback", self._roll_back),
            web.post("/admin/tasks/{id}/scope", self._widen_scope),
            web.post("/admin/erase", self._erase),
        ]

    def _call(self, request: web.Request) -> Call:
        return wire.call_from(request, "admin", self._gateway.policies.current)

    def _operator(self, request: web.Request, *roles: Role, or_confirms: bool = False) -> Operator:
        operator = self._gateway.tokens.operator(wire.bearer(request))
        operator.require(*roles, or_confirms=or_confirms)
        return operator

    async def _approvals(self, request: web.Request) -> web.Response:
        operator = self._operator(request, *READERS, or_confirms=True)
        pending = partial(self._gateway.approvals.pending, self._gateway.policies.current, operator)
        return await _page(request, "approvals", "id", pending)

    async def _approval(self, request: web.Request) -> web.Response:
        operator = self._operator(request, *READERS, or_confirms=True)
        policy, approval_id = self._gateway.policies.current, request.match_info["id"]
        return wire.json_reply(await self._gateway.approvals.one(policy, operator, approval_id))

    async def _decide(self, approve: bool, request: web.Request) -> web.Response:
        call, approval_id = self._call(request), request.match_info["id"]
        return wire.reply(await self._gateway.approvals.decide(call, approval_id, approve=approve))

    async def _agents(self, request: web.Request) -> web.Response:
        self._operator(request, Role.APPROVER, Role.AUDITOR)
        agents = await self._gateway.kill_switches.agents(self._gateway.policies.current)
        return wire.json_reply({"agents": agents})

    async def _tools(self, request: web.Request) -> web.Response:
        self._operator(request, Role.APPROVER, Role.AUDITOR)
        tools = self._gateway.kill_switches.states(self._gateway.policies.current.tools)
        return wire.json_reply({"tools": tools})

    async def _models(self, request: web.Request) -> web.Response:
        self._operator(request, Role.APPROVER, Role.AUDITOR)
        models = self._gateway.kill_switches.states(self._gateway.policies.current.model_tools)
        return wire.json_reply({"models": models})

    async def _switch(self, section: str, verb: Verb, request: web.Request) -> web.Response:
        call, name = self._call(request), request.match_info["name"]
        return wire.reply(await self._gateway.kill_switches.run(call, section, name, verb))

    async def _revoke(self, request: web.Request) -> web.Response:
        return wire.reply(await self._gateway.revocations.revoke(self._call(request)))

    async def _revocations(self, request: web.Request) -> web.Response:
        self._operator(request, Role.AUDITOR)
        return await _page(request, "revocations", "id", self._gateway.revocations.page)

    async def _unknown(self, request: web.Request) -> web.Response:
        self._operator(request, Role.AUDITOR)
        return await _page(request, "calls", "call_id", self._gateway.unknown_outcomes.page)

    async def _resolve(self, request: web.Request) -> web.Response:
        call, call_id = self._call(request), request.match_info["id"]
        return wire.reply(await self._gateway.unknown_outcomes.resolve(call, call_id))

    async def _roll_back(self, request: web.Request) -> web.Response:
        call = self._call(request)
        call.task_id = request.match_info["id"]
        return wire.reply(await self._gateway.rollback.run(call))

    async def _widen_scope(self, request: web.Request) -> web.Response:
        call = self._call(request)
        call.task_id = request.match_info["id"]
        return wire.reply(await self._gateway.scopes.widen(call))

    async def _erase(self, request: web.Request) -> web.Response:
        return wire.reply(await self._gateway.erasure.erase(self._call(request)))


async def _page(
    request: web.Request,
    name: str,
    cursor: str,
    fetch: Callable[[str, int], Awaitable[list[dict[str, Any]]]],
) -> web.Response:
    query = request.query
    after = query.get("after", "")
    if not set(query) <= {"after", "limit"} or after.strip("0123456789abcdef"):
        raise Refusal(Code.ERR721, "This takes 'limit', and as 'after' an earlier page's 'next'.")
    limit = wire.number(query.get("limit", "100"), "limit", wire.MAX_PAGE)
    page = await fetch(after, limit)
    return wire.json_reply({name: page, "next": page[-1][cursor] if len(page) == limit else None})
