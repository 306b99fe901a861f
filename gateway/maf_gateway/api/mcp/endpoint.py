"""MCP over streamable HTTP, with no session. A reply is plain JSON, unless it reports progress."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from yarl import URL

from maf_gateway import jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.api import wire
from maf_gateway.api.mcp import tools
from maf_gateway.api.mcp.context import ServerContext
from maf_gateway.api.mcp.envelope import (
    Message,
    RpcError,
    check_mirrored,
    mirrors_arguments,
    read_message,
    split_arguments,
)
from maf_gateway.api.request_body import read_bytes
from maf_gateway.api.streaming import EventWriter
from maf_gateway.bodies import Body, parse_body, work_on
from maf_gateway.call import SMALL_BODY_BYTES, Call, Kind
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.trace_context import TraceParent

# Some clients give up after 5 s, and then send the call again.
MAX_WAIT_S = 4

_METADATA = "/.well-known/oauth-protected-resource"
_PRIVATE: dict[str, Any] = {"ttlMs": 0, "cacheScope": "private"}


class McpApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.post(path, self._post) for path in ("/mcp", "/mcp/")),
            *(web.get(path, self._metadata) for path in (_METADATA, f"{_METADATA}/mcp")),
        ]

    async def _metadata(self, request: web.Request) -> web.Response:
        """RFC 9728: where a client can get a token."""
        policy = self._gateway.policies.current
        document = {
            "resource": f"{_public_url(request, policy)}/mcp",
            "bearer_methods_supported": ["header"],
        }
        issuers = {"authorization_servers": list(policy.issuers)} if policy.issuers else {}
        return wire.json_reply(document | issuers)

    async def _post(self, request: web.Request) -> web.StreamResponse:
        policy = self._gateway.policies.current
        if (origin := request.headers.get("Origin")) is not None and not _allows(policy, origin):
            raise Refusal(Code.ERR703, "This origin is not in the policy's mcp.allowed_origins.")
        call = wire.call_from(request, "mcp", policy, Kind.TOOL)
        try:
            agent = self._gateway.agent_of(policy, call.token)
            body = await self._read(request, call, agent)
        except Refusal as refusal:
            return await self._turn_away(request, call, refusal)
        message, events = None, EventWriter(request, call)
        try:
            message = read_message(body.value, request.headers)
            if message is None:
                return web.Response(status=202)
            if message.stateless and message.method == "tools/call":
                await _check_argument_headers(request, call, agent, message)
            if "progressToken" in message.meta and media.EVENTS in request.headers.get(
                "Accept", ""
            ):
                call.on_progress = partial(_report, events, message.meta["progressToken"])
            result = await self._answer(request, call, message)
        except RpcError as error:
            # The older revisions' clients read an error's body only with status 200.
            status = 200 if message and not message.stateless else error.status
            reply = error.reply_to(body.value)
        else:
            if message.stateless:
                server = {mcp.SERVER_INFO_META_KEY: mcp.IMPLEMENTATION}
                result |= {"resultType": "complete", "_meta": server}
            reply, status = {"jsonrpc": "2.0", "id": message.id, "result": result}, 200
        if events.response:
            await events.write({"data": reply})
            return events.response
        response = wire.json_reply(reply, status)
        if message and message.method in mcp.NAMED_BY and call.name:
            wire.describe(call, response)
            match reply:
                case {"result": {"isError": True, "structuredContent": {"retry_after": wait}}}:
                    response.headers["Retry-After"] = str(wait)
        return response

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
            metadata = f"{_public_url(request, call.policy)}{_METADATA}/mcp"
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
                listed = [mcp.dump(tools.listing(t)) for t in granted if t.mcp_kind == "tool"]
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


def _allows(policy: Policy, origin: str) -> bool:
    try:
        is_local = URL(origin).host in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False
    return is_local or origin.lower() in (
        allowed.rstrip("/") for allowed in policy.mcp.allowed_origins
    )


def _public_url(request: web.Request, policy: Policy) -> str:
    if policy.mcp.public_url:
        return policy.mcp.public_url.rstrip("/").removesuffix("/mcp")
    try:
        return str(request.url.origin()).replace('"', "")
    except ValueError:
        raise Refusal(Code.ERR721, "The Host header is not valid.") from None
