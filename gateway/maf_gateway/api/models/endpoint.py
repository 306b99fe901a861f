"""The OpenAI-compatible route to the models that policy lists."""

from __future__ import annotations

from functools import partial
from typing import Any

from aiohttp import web

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.api.models.chat_completions.prompt import ChatPrompt
from maf_gateway.api.request_body import JsonBody
from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Call, Kind
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway


class ModelApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/models", self._list), web.post("/v1/chat/completions", self._complete)]

    async def _list(self, request: web.Request) -> web.Response:
        agent = self._gateway.agent_of(self._gateway.policies.current, wire.bearer(request))
        models = [
            {"id": name, "object": "model", "created": 0, "owned_by": "maf"}
            for name in self._gateway.kill_switches.models_of(agent)
        ]
        return wire.json_reply({"object": "list", "data": models})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        call = wire.call_from(request, "model", self._gateway.policies.current, Kind.MODEL)
        body = JsonBody(request, call.policy.limits)
        call.read_body, call.read_name = body.parsed, partial(body.text_of, "model")
        call.read_prompt = ChatPrompt
        events = EventWriter(request, call)
        call.sink = lambda chunk: events.write({"data": chunk.decode()})
        outcome = await self._gateway.run(call)
        if isinstance(result := outcome.result, Refusal):
            if events.response is None:
                return _refusal(call, result)
            await events.write({"data": _error(call, result)})
        elif (await call.body()).value.get("stream"):
            for chunk in (*jsondata.decode(result), "[DONE]"):
                await events.write({"data": chunk})
        else:
            return wire.reply(outcome)
        return await events.open()


def _error(call: Call, refusal: Refusal) -> dict[str, Any]:
    """Problem details, with the member that OpenAI's clients read."""
    code = refusal.code
    error = {
        "message": f"{code.name}: {refusal.detail}",
        "type": refusal.disposition,
        "code": code.name,
    }
    return wire.problem_document(refusal, call.id) | {"error": error}


def _refusal(call: Call, refusal: Refusal) -> web.Response:
    if refusal.code is Code.ERR761 and call.answer:
        # The provider's own error, such as a context that is too long, as its clients expect it.
        response = wire.json_reply(refusal.members["tool_body"], call.answer.status)
        if call.answer.retry_after is not None:
            response.headers["Retry-After"] = str(call.answer.retry_after)
        response.headers["MAF-Code"] = refusal.code.name
    else:
        response = wire.problem(refusal, call.id)
        response.body = jsondata.encode(_error(call, refusal))
        response.headers["X-Should-Retry"] = str(refusal.disposition == "retry").lower()
    wire.describe(call, response)
    return response
