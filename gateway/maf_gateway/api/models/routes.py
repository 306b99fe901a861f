"""The routes to the models that policy lists, in OpenAI's and Anthropic's APIs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from aiohttp import web

from maf_gateway import jsondata, media
from maf_gateway.api import wire
from maf_gateway.api.models import headers
from maf_gateway.api.models.adapters import ADAPTERS
from maf_gateway.api.models.errors import error_body, error_event
from maf_gateway.api.models.keep_alive import ModelStream
from maf_gateway.api.models.responses.prompt import StoredPrompt
from maf_gateway.api.request_body import JsonBody
from maf_gateway.audit.record import new_id
from maf_gateway.call import Call, Kind
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Prompt

_PREFIXES = {"openai": "/v1/", "anthropic": wire.ANTHROPIC_PREFIX}
_STORED = {
    "responses/{id}": ("GET", "DELETE"),
    "responses/{id}/input_items": ("GET",),
    "conversations": ("POST",),
    "conversations/{id}": ("GET", "POST", "DELETE"),
    "conversations/{id}/items": ("GET", "POST"),
    "conversations/{id}/items/{item}": ("GET", "DELETE"),
}
# An id becomes part of the provider's URL.
_ID = r":[A-Za-z0-9][A-Za-z0-9_=-]{0,2000}}"


class ModelApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> Iterator[web.RouteDef]:
        for endpoint, adapter in ADAPTERS.items():
            path = _PREFIXES[adapter.api] + endpoint
            yield web.post(path, partial(self._call, adapter.api, adapter))
        for route, methods in _STORED.items():
            for method in methods:
                path = f"/v1/{route.replace('}', _ID)}"
                yield web.route(method, path, partial(self._stored, route))
        for api, path in (("openai", "/v1/models"), ("anthropic", "/anthropic/v1/models")):
            yield web.get(path, partial(self._models, api))
            yield web.get(path + "/{name:.+}", partial(self._models, api))

    async def _models(self, api: str, request: web.Request) -> web.Response:
        gateway, policy = self._gateway, self._gateway.policies.current
        try:
            agent = gateway.agent_of(policy, wire.bearer(request))
        except Refusal as refusal:
            return _own_error(api, refusal, new_id())
        granted = gateway.kill_switches.models_of(agent)
        names = [name for name in granted if policy.models[name].spec.api == api]
        if (name := request.match_info.get("name")) is None:
            first, last = (names[0], names[-1]) if names else (None, None)
            page = {"has_more": False, "first_id": first, "last_id": last}
            listed = {"data": [_described(api, one) for one in names]}
            return wire.json_reply(listed | ({"object": "list"} if api == "openai" else page))
        if name not in names:
            return _own_error(api, Refusal(Code.ERR772, "You have no such model."), new_id())
        return wire.json_reply(_described(api, name))

    async def _stored(self, route: str, request: web.Request) -> web.StreamResponse:
        def read(body: Json) -> Prompt:
            prompt = StoredPrompt(request.method, route, request.match_info, body)
            prompt.model = None if request.match_info else request.headers.get("MAF-Model")
            return prompt

        return await self._call("openai", read, request, names_model=False)

    async def _call(
        self,
        api: str,
        adapter: Callable[[Json], Prompt],
        request: web.Request,
        *,
        names_model: bool = True,
    ) -> web.StreamResponse:
        def read_prompt(body: Json) -> Prompt:
            prompt, given = adapter(body), headers.request_headers(api, request)
            prompt.target = prompt.target._replace(
                query=headers.request_query(request), headers=given
            )
            return prompt

        def passed_on() -> dict[str, str]:
            echoes = self._gateway.env.echoes.of(call.policy)
            return headers.reply_headers(call.reply_headers, echoes) if call.reply_headers else {}

        call = wire.call_from(request, "model", self._gateway.policies.current, Kind.MODEL)
        body = JsonBody(request, call.policy.prompt_limits)
        call.read_body, call.read_prompt = body.parsed, read_prompt
        call.read_name = partial(body.text_of, "model") if names_model else None
        stream = ModelStream(request, call, passed_on)
        call.sink = stream.send
        try:
            outcome = await self._gateway.run(call)
        finally:
            stream.stop()
        result = outcome.result
        if stream.response is not None:
            if isinstance(result, Refusal):
                is_named = call.prompt.endpoint != "chat/completions"
                result = error_event(api, result, call.id, is_named=is_named)
            await stream.write_bytes(result)
            return stream.response
        if not isinstance(result, Refusal):
            response = wire.reply(outcome)
        elif "tool_body" in result.members and call.answer and call.answer.status >= 400:
            response = _providers_error(call, result)
        else:
            response = _own_error(api, result, call.id)
            wire.describe(call, response)
            return response
        response.headers.update(passed_on())
        return response


def _described(api: str, name: str) -> dict[str, Any]:
    if api == "openai":
        return {"id": name, "object": "model", "created": 0, "owned_by": "maf"}
    dates = {"created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    return {"id": name, "type": "model", "display_name": name, **dates}


def _own_error(api: str, refusal: Refusal, call_id: str) -> web.Response:
    response = wire.problem(refusal, call_id)
    response.body = jsondata.encode(error_body(api, refusal, call_id))
    response.headers["X-Should-Retry"] = str(refusal.disposition == "retry").lower()
    response.headers["X-Request-Id" if api == "openai" else "Request-Id"] = call_id
    return response


def _providers_error(call: Call, refusal: Refusal) -> web.Response:
    """As the provider's clients expect it, such as for a context that is too long."""
    assert call.answer
    answer = call.answer
    if isinstance(answer.value, str) and answer.media_type != media.JSON:
        response = web.Response(text=answer.value, status=answer.status)
    else:
        response = wire.json_reply(refusal.members["tool_body"], answer.status)
    response.headers["MAF-Code"] = refusal.code.name
    wire.describe(call, response)
    return response
