"""A session with one MCP server, in whichever protocol revision it supports."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from maf_gateway import mcp_protocol as mcp
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.mcp.exchange import Caller, Exchange, Unanswered, failure
from maf_gateway.upstreams.mcp.headers import argument_headers, request_headers
from maf_gateway.upstreams.mcp.inbox import Inbox
from maf_gateway.upstreams.mcp.transport import Transport

MAX_PAGES = 100
START_S = 60
DISCOVERY_S = 10

_POLL_S = 0.25


class _List(NamedTuple):
    capability: str
    member: str
    key: str


_LISTS = {
    "tools/list": _List("tools", "tools", "name"),
    "prompts/list": _List("prompts", "prompts", "name"),
    "resources/list": _List("resources", "resources", "uri"),
    "resources/templates/list": _List("resources", "resourceTemplates", "uriTemplate"),
}


class Forbidden(Unavailable):
    """The server does not accept the credentials."""


class _Refused(Unavailable):
    def __init__(self, method: str, code: int) -> None:
        super().__init__(f"{method} failed: error {code}")
        self.code = code


class Session:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.capabilities: dict[str, Json] = {}
        self.instructions: str | None = None
        self._version = mcp.STATELESS
        self._numbers = itertools.count(1)
        self._inbox = Inbox(self._post)
        transport.on_message = self._inbox.receive

    @property
    def is_idle(self) -> bool:
        return not self._inbox.running

    @property
    def is_stateless(self) -> bool:
        return self._version == mcp.STATELESS

    async def handshake(self, policy: Policy, server: Tool, *, probe: bool) -> None:
        """An older server refuses `server/discover`, or over stdio may just ignore it."""
        server, is_silent = dataclasses.replace(server, timeout_s=START_S), False
        try:
            async with asyncio.timeout(DISCOVERY_S):
                if probe and await self._discover(policy, server):
                    return
        except TimeoutError:
            is_silent = True
        try:
            await self._initialize(policy, server)
        except _Refused:
            # A server that was only slow to start has by now settled on the newer revision.
            if not (is_silent and await self._discover(policy, server)):
                raise

    async def _discover(self, policy: Policy, server: Tool) -> bool:
        self._version = mcp.STATELESS
        with suppress(Unavailable):
            found = await self._result(policy, server, "server/discover", {})
            versions = found.get("supportedVersions")
            if isinstance(versions, list) and mcp.STATELESS in versions:
                self._adopt(found)
                return True
        return False

    async def _initialize(self, policy: Policy, server: Tool) -> None:
        self._version = mcp.HANDSHAKES[0]
        hello = {
            "protocolVersion": self._version,
            "capabilities": _capabilities(mcp.ELICITATION_MODES),
            "clientInfo": mcp.IMPLEMENTATION,
        }
        agreed = await self._result(policy, server, "initialize", hello)
        if (version := agreed.get("protocolVersion")) not in (*mcp.HANDSHAKES, "2024-11-05"):
            raise Unavailable("it speaks no revision of MCP that this gateway does")
        self._version = version
        self._adopt(agreed)
        ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        await self.transport.begin(policy, server, version, ready)

    def _adopt(self, hello: Json) -> None:
        capabilities, instructions = hello.get("capabilities"), hello.get("instructions")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.instructions = instructions if isinstance(instructions, str) else None

    async def listing(self, policy: Policy, server: Tool, method: str) -> dict[str, Json]:
        """All pages of a list, by name, URI or template. Each item is kept as it was sent."""
        capability, member, key = _LISTS[method]
        is_declared = self.capabilities.get(capability) is not None
        # Simple servers have tools without saying so.
        if not is_declared and capability != "tools":
            return {}
        found: dict[str, Json] = {}
        cursors: list[Json] = []
        while len(cursors) < MAX_PAGES:
            try:
                params = {"cursor": cursors[-1]} if cursors else {}
                page = await self._result(policy, server, method, params)
            except _Refused as refusal:
                # Some servers end a list with an empty cursor, and then do not accept it.
                if cursors[-1:] == [""] or (refusal.code == mcp.METHOD_NOT_FOUND and not cursors):
                    return found
                raise
            before = len(found)
            for item in page[member] if isinstance(page.get(member), list) else [None]:
                if not (isinstance(item, dict) and isinstance(item.get(key), str)):
                    raise Unavailable(f"its list of {member} is malformed")
                found[item[key]] = item
            cursor = page.get("nextCursor")
            if cursor is None or (cursor in cursors and len(found) == before):
                return found
            cursors.append(cursor)
        raise Unavailable(f"its list of {member} has over {MAX_PAGES} pages")

    async def request(
        self, policy: Policy, tool: Tool, method: str, params: Json, caller: Caller
    ) -> Answer:
        """The answer's value is the whole reply. `tool` gives the limits on time and size."""
        return await self._run(policy, tool, method, params, {}, caller)

    async def call(
        self,
        policy: Policy,
        tool: Tool,
        definition: Json,
        arguments: Json,
        meta: Mapping[str, str],
        caller: Caller,
    ) -> Answer:
        params = {"name": definition["name"], "arguments": arguments, "_meta": meta}
        headers = argument_headers(definition.get("inputSchema"), arguments)
        return await self._run(policy, tool, "tools/call", params, headers, caller)

    async def _run(
        self,
        policy: Policy,
        tool: Tool,
        method: str,
        params: Json,
        headers: Mapping[str, str],
        caller: Caller,
    ) -> Answer:
        exchange = Exchange(caller)

        async def send(inputs: Json) -> Answer:
            number, answer = next(self._numbers), None
            token = {"progressToken": f"progress-{number}"} if caller.on_progress else {}
            sent = params | inputs | {"_meta": {**params.get("_meta", {}), **token}}
            message, own = self._request(number, method, sent, headers, caller.modes)
            self._inbox.running[number] = exchange
            try:
                extra_s = mcp.ANSWER_S if caller.ask else 0
                answer = await self.transport.send(policy, tool, message, own, extra_s)
                return answer
            finally:
                del self._inbox.running[number]
                if answer is None or answer.in_doubt:
                    self._cancel(number, exchange)

        return await exchange.run(tool.timeout_s, partial(_until_complete, exchange, send))

    def _cancel(self, number: int, exchange: Exchange) -> None:
        """In the newest revision over HTTP, the closed connection has said it already."""
        if not self.is_stateless:
            self._inbox.abandon(number, exchange)
        if not self.is_stateless or self.transport.is_one_stream:
            self._post({"method": mcp.CANCELLED, "params": {"requestId": number}})

    def _post(self, message: Json) -> None:
        self.transport.post({"jsonrpc": "2.0", **message})

    async def _result(self, policy: Policy, server: Tool, method: str, params: Json) -> Json:
        request = self._request(next(self._numbers), method, params, {}, mcp.ELICITATION_MODES)
        answer = await self.transport.send(policy, server, *request)
        match answer.value:
            case {"result": dict(result)}:
                return result
            case {"error": {"code": int(code)}} if answer.status in (200, 400, 404):
                raise _Refused(method, code)
        cause = answer.cause or answer.error or f"status {answer.status}"
        kind = Forbidden if answer.status in (401, 403) else Unavailable
        raise kind(f"{method} failed: {cause}")

    def _request(
        self,
        number: int,
        method: str,
        params: Json,
        mirrored: Mapping[str, str],
        modes: tuple[str, ...],
    ) -> tuple[Json, dict[str, str]]:
        """The message and its headers."""
        headers = {}
        if self.is_stateless:
            envelope = {
                mcp.PROTOCOL_VERSION_META_KEY: self._version,
                mcp.CLIENT_CAPABILITIES_META_KEY: _capabilities(modes),
                mcp.CLIENT_INFO_META_KEY: mcp.IMPLEMENTATION,
            }
            params = params | {"_meta": params.get("_meta", {}) | envelope}
            headers = {**mirrored, **request_headers(self._version, method, params)}
        return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}, headers


def _capabilities(modes: tuple[str, ...]) -> Json:
    """With no roots, which would replace the folders that a server's command line gives it."""
    return {"elicitation": {mode: {} for mode in modes}} if modes else {}


async def _until_complete(exchange: Exchange, send: Callable[[Json], Awaitable[Answer]]) -> Answer:
    """In the newest revision, a server asks by ending a request, which then goes on in another."""
    answer = await send({})
    while True:
        match answer.value:
            case {"result": {"resultType": "input_required"} as result}:
                requests, state = result.get("inputRequests") or {}, result.get("requestState")
            case _:
                return answer
        if not (isinstance(requests, dict) and (requests or state)):
            return Answer(answer.status, error=TransportError.UNREADABLE)
        inputs: Json = {} if state is None else {"requestState": state}
        try:
            if responses := await exchange.answer_all(requests):
                inputs["inputResponses"] = responses
            else:
                await asyncio.sleep(_POLL_S)
        except Unanswered as error:
            return failure(str(error))
        if (answer := await send(inputs)).left_no_trace:
            # The earlier requests did arrive, so the call as a whole must not be sent again.
            return failure("The tool could not be given the answer to its question.")
