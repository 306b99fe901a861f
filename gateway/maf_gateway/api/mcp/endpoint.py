"""MCP over streamable HTTP. A reply is plain JSON, unless progress or a question comes first."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from maf_gateway import jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.api import wire
from maf_gateway.api.mcp import tools
from maf_gateway.api.mcp.browsers import cors_headers
from maf_gateway.api.mcp.cancellation import Cancellations
from maf_gateway.api.mcp.clients import Client, elicitation_modes, new_session
from maf_gateway.api.mcp.context import ServerContext
from maf_gateway.api.mcp.discovery import authorization_servers
from maf_gateway.api.mcp.envelope import (
    Message,
    RpcError,
    check_mirrored,
    mirrors_arguments,
    read_message,
    split_arguments,
)
from maf_gateway.api.mcp.questions import Questions
from maf_gateway.api.mcp.round_trips import RoundTrips
from maf_gateway.api.request_body import read_bytes
from maf_gateway.api.streaming import EventWriter
from maf_gateway.bodies import Body, parse_body, work_on
from maf_gateway.call import SMALL_BODY_BYTES, Call, Kind
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.trace_context import TraceParent

# Some clients give up after 5 s, and then send the call again.
MAX_WAIT_S = 4

_METADATA = "/.well-known/oauth-protected-resource"
_PRIVATE: dict[str, Any] = {"ttlMs": 0, "cacheScope": "private"}

_Handler = Callable[[web.Request, dict[str, str]], Awaitable[web.StreamResponse]]


class McpApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._cancellations = Cancellations()
        self._questions, self._round_trips = Questions(), RoundTrips()

    def routes(self) -> list[web.RouteDef]:
        post, other = partial(self._serve, self._post), partial(self._serve, _other_method)
        metadata = partial(self._serve, self._metadata)
        own, known = ("/mcp", "/mcp/"), (_METADATA, f"{_METADATA}/mcp")
        return [
            *(web.post(path, post) for path in own),
            *(web.route(method, path, other) for path in own for method in ("GET", "DELETE")),
            *(web.get(path, metadata) for path in known),
            *(web.options(path, other) for path in (*own, *known)),
        ]

    async def _serve(self, handler: _Handler, request: web.Request) -> web.StreamResponse:
        cors = cors_headers(request, self._gateway.policies.current)
        try:
            response = await handler(request, cors)
        except Refusal as refusal:
            response = wire.problem(refusal)
        if cors and not response.prepared:
            response.headers.update(cors)
        return response

    async def _metadata(self, request: web.Request, cors: dict[str, str]) -> web.Response:
        """RFC 9728: where a client can get a token."""
        policy = self._gateway.policies.current
        document = {
            "resource": f"{wire.public_url(request, policy)}/mcp",
            "bearer_methods_supported": ["header"],
        }
        servers = authorization_servers(policy)
        return wire.json_reply(document | ({"authorization_servers": servers} if servers else {}))

    async def _post(self, request: web.Request, cors: dict[str, str]) -> web.StreamResponse:
        policy = self._gateway.policies.current
        call = wire.call_from(request, "mcp", policy, Kind.TOOL)
        try:
            agent = self._gateway.agent_of(policy, call.token)
            session = request.headers.get(mcp.SESSION)
            client = Client(
                await self._gateway.caller_of(call), call.token, call.user_token, session
            )
            body = await self._read(request, call, agent)
        except Refusal as refusal:
            return await self._turn_away(request, call, refusal)
        message, events = None, EventWriter(request, call, cors.copy)
        try:
            message = read_message(body.value, request.headers)
            if message is None:
                self._take_notice(client, body.value)
                return web.Response(status=202)
            if message.stateless and message.method == "tools/call":
                await _check_argument_headers(request, call, agent, message)
            with self._cancellations.allowing(client, message):
                call, result = await self._run(request, call, client, message, events)
        except RpcError as error:
            # The older revisions' clients read an error's body only with status 200.
            status = 200 if message and not message.stateless else error.status
            reply = error.reply_to(body.value)
        else:
            if message.stateless:
                server = {mcp.SERVER_INFO_META_KEY: mcp.IMPLEMENTATION}
                result = {"resultType": "complete", **result, "_meta": server}
            reply, status = {"jsonrpc": "2.0", "id": message.id, "result": result}, 200
        if events.response:
            await events.write({"data": reply})
            return events.response
        response = wire.json_reply(reply, status)
        if message and message.method == "initialize" and "result" in reply:
            response.headers[mcp.SESSION] = new_session(message.params.get("capabilities"))
        if message and message.method in mcp.NAMED_BY and call.name:
            wire.describe(call, response)
            match reply:
                case {"result": {"isError": True, "structuredContent": {"retry_after": wait}}}:
                    response.headers["Retry-After"] = str(wait)
        return response

    def _take_notice(self, client: Client, message: Json) -> None:
        match message:
            case {"method": mcp.CANCELLED, "params": {"requestId": int(number) | str(number)}}:
                self._cancellations.cancel(client, number)
            case {"id": str(number)}:
                self._questions.take_reply(client, number, message.get("result"))

    async def _run(
        self,
        request: web.Request,
        call: Call,
        client: Client,
        message: Message,
        events: EventWriter,
    ) -> tuple[Call, dict[str, Any]]:
        """Gives the result, and its call, which an earlier request may have begun."""
        can_stream = media.EVENTS in request.headers.get("Accept", "")
        if "progressToken" in message.meta and can_stream:
            call.on_progress = partial(_report, events, message.meta["progressToken"])
        if message.params.get("requestState") is not None:
            return await self._round_trips.resume(client, call, message, events)
        answering = partial(self._answer, request, call, message)
        modes = elicitation_modes(message.meta, request.headers)
        if modes and _may_ask(call.policy, message) and (message.stateless or can_stream):
            call.elicitation_modes = modes
            if message.stateless:
                return call, await self._round_trips.begin(client, call, message, answering)
            call.ask = partial(self._questions.ask, client, call, events)
        return call, await answering()

    async def _read(self, request: web.Request, call: Call, agent: Agent) -> Body:
        """Returns the message, and tells the call how to get its arguments."""
        limits, arguments = call.policy.limits, None
        if call.has_large_unread_body:
            self._gateway.env.kill_switches.require_not_stopped(agent.name)
        data = await read_bytes(request, limits.max_request_bytes)
        if len(data) > SMALL_BODY_BYTES:
            data, arguments = await work_on(len(data), split_arguments, data)
        body = await parse_body(data, limits)

        async def parsed_already() -> Body:
            found = (body.value.get("params") or {}).get("arguments")
            return Body({} if found is None else found, body.size)

        call.read_body = partial(parse_body, arguments, limits) if arguments else parsed_already
        call.body_bytes = len(arguments or data)
        return body

    async def _turn_away(self, request: web.Request, call: Call, refusal: Refusal) -> web.Response:
        await self._gateway.refuse(call, refusal)
        if refusal.code is Code.ERR721:
            return wire.json_reply(
                RpcError(mcp.PARSE_ERROR, f"ERR721: {refusal.detail}").reply_to(None), 400
            )
        response = wire.problem(refusal, call.id)
        if refusal.code is Code.ERR701:
            metadata = f"{wire.public_url(request, call.policy)}{_METADATA}/mcp"
            response.headers["WWW-Authenticate"] = f'Bearer resource_metadata="{metadata}"'
        return response

    async def _answer(self, request: web.Request, call: Call, message: Message) -> dict[str, Any]:
        if message.method == "tools/call":
            _fill(call, message)
            return tools.result_of(await self._gateway.run(call))
        agent = self._gateway.agent_of(call.policy, call.token)
        new_call = partial(wire.call_from, request, "mcp", call.policy, Kind.TOOL)
        context = ServerContext(self._gateway, agent, new_call)
        private = _PRIVATE if message.stateless else {}
        match message.method, message.stateless:
            case "tools/list", _:
                granted = self._gateway.kill_switches.tools_of(agent)
                listed = [
                    tools.listing(t)
                    for t in granted
                    if t.mcp_kind == "tool" and not t.runs_in_client
                ]
                return {"tools": listed} | private
            case "prompts/list", _:
                return context.prompts() | private
            case "prompts/get", _:
                _fill(call, message)
                return await context.get_prompt(call)
            case "resources/list", _:
                return await context.resources() | private
            case "resources/templates/list", _:
                return context.templates() | private
            case "resources/read", _:
                _fill(call, message)
                return await context.read_resource(call, message) | private
            case "server/discover", True:
                versions = [mcp.STATELESS, *mcp.HANDSHAKES]
                return {"supportedVersions": versions} | await context.greeting() | private
            case "initialize", False:
                asked = message.params.get("protocolVersion")
                version = asked if asked in mcp.HANDSHAKES else mcp.HANDSHAKES[0]
                agreed = {"protocolVersion": version, "serverInfo": mcp.IMPLEMENTATION}
                return agreed | await context.greeting()
            case "ping", False:
                return {}
        raise RpcError(mcp.METHOD_NOT_FOUND, "This server has no such method.")


async def _other_method(request: web.Request, cors: dict[str, str]) -> web.Response:
    """There is no stream to listen to, and no session to delete."""
    is_options = request.method == "OPTIONS"
    refusal = Refusal(Code.ERR774, "Use POST here.")
    response = web.Response(status=204) if is_options else wire.problem(refusal)
    response.headers["Allow"] = "POST" if request.path.startswith("/mcp") else "GET"
    return response


def _may_ask(policy: Policy, message: Message) -> bool:
    if message.method != "tools/call":
        return message.method in mcp.NAMED_BY
    name = message.params.get("name")
    tool = policy.tools.get(name) if isinstance(name, str) else None
    return tool is not None and isinstance(tool.runs, McpTool)


async def _report(events: EventWriter, token: object, numbers: dict[str, float]) -> None:
    """A client that does not read must not hold up a server that others share."""
    if not events.is_backed_up:
        params = {"progressToken": token, **numbers}
        note = mcp.JSONRPCNotification(jsonrpc="2.0", method=mcp.PROGRESS, params=params)
        await events.write({"data": mcp.dump(note)})


async def _check_argument_headers(
    request: web.Request, call: Call, agent: Agent, message: Message
) -> None:
    name = message.params.get("name")
    # Of granted tools alone, or the answer would tell of another tool's schema.
    grant = agent.grants.get(name) if isinstance(name, str) else None
    if grant and (schema := grant.tool.input_schema) and mirrors_arguments(schema.document):
        # The pipeline refuses and records a body that cannot be parsed.
        with suppress(Refusal):
            check_mirrored(schema.document, (await call.body()).value, request.headers)


def _fill(call: Call, message: Message) -> None:
    name = message.params.get(named_by := mcp.NAMED_BY[message.method])
    if not (name and isinstance(name, str)):
        raise RpcError(mcp.INVALID_PARAMS, f"params.{named_by} is required, and must be text.")
    call.name, call.max_wait_s = name, MAX_WAIT_S
    for key, value in message.meta.items():
        setting = key.lower().rpartition("/")[2].replace("_", "-").removeprefix("maf-")
        if setting == "task-id":
            if call.task_id not in (None, value) or not isinstance(value, str):
                call.malformed = "The task id in _meta must be text, and agree with the header."
            else:
                call.task_id = value
        elif setting == "idempotency-key":
            wire.set_key(call, value if isinstance(value, str) else jsondata.encode(value).decode())
        elif setting == "approval-token":
            call.approval_token = str(value)
        elif setting == "traceparent":
            call.traceparent = TraceParent.parse(str(value)) or call.traceparent
