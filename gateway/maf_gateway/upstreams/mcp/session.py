"""A session with one MCP server, in whichever protocol revision it supports."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from maf_gateway import forms
from maf_gateway import mcp_protocol as mcp
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Progress
from maf_gateway.upstreams.mcp.transports import Transport

MAX_PAGES = 100
START_S = 60
DISCOVERY_S = 10

_CAPABILITIES: dict[str, Json] = {"elicitation": {"form": {}, "url": {}}}
"""With no roots, which would replace the folders that a server's command line gives it."""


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
            "capabilities": _CAPABILITIES,
            "clientInfo": mcp.IMPLEMENTATION,
        }
        agreed = await self._result(policy, server, "initialize", hello)
        if (version := agreed.get("protocolVersion")) not in (*mcp.HANDSHAKES, "2024-11-05"):
            raise Unavailable("it speaks no revision of MCP that this gateway does")
        self._version = version
        self._adopt(agreed)
        ready = mcp.dump(mcp.JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized"))
        await self.transport.send(policy, server, ready, {"MCP-Protocol-Version": version})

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

    async def request(self, policy: Policy, tool: Tool, method: str, params: Json) -> Answer:
        """The answer's value is the whole reply. `tool` gives the limits on time and size."""
        return await self._ask(policy, tool, method, params, {})

    async def call(
        self,
        policy: Policy,
        tool: Tool,
        definition: Json,
        arguments: Json,
        meta: Mapping[str, str],
        on_progress: Progress | None,
    ) -> Answer:
        token = {"progressToken": f"progress-{next(self._numbers)}"} if on_progress else {}
        params = {"name": definition["name"], "arguments": arguments, "_meta": {**meta, **token}}
        headers = dict(_mirrored(definition.get("inputSchema"), arguments))
        if on_progress:
            self.transport.progress_handlers[token["progressToken"]] = on_progress
        try:
            return await self._ask(policy, tool, "tools/call", params, headers)
        finally:
            self.transport.progress_handlers.pop(token.get("progressToken", ""), None)

    async def _result(self, policy: Policy, server: Tool, method: str, params: Json) -> Json:
        answer = await self.request(policy, server, method, params)
        match answer.value:
            case {"result": dict(result)}:
                return result
            case {"error": {"code": int(code)}} if answer.status in (200, 400, 404):
                raise _Refused(method, code)
        raise Unavailable(f"{method} failed: {answer.error or f'status {answer.status}'}")

    async def _ask(
        self, policy: Policy, tool: Tool, method: str, params: Json, headers: dict[str, str]
    ) -> Answer:
        if self._version == mcp.STATELESS:
            envelope = {
                mcp.PROTOCOL_VERSION_META_KEY: self._version,
                mcp.CLIENT_CAPABILITIES_META_KEY: _CAPABILITIES,
                mcp.CLIENT_INFO_META_KEY: mcp.IMPLEMENTATION,
            }
            params = params | {"_meta": params.get("_meta", {}) | envelope}
            headers = headers | {"Mcp-Method": method}
            if method in mcp.NAMED_BY:
                headers["Mcp-Name"] = mcp.to_header(params[mcp.NAMED_BY[method]])
        else:
            headers = {}
        if method != "initialize":
            headers["MCP-Protocol-Version"] = self._version
        number = next(self._numbers)
        request = mcp.JSONRPCRequest(jsonrpc="2.0", id=number, method=method, params=params)
        # Unlike a dump, this does not copy the arguments, which may be large.
        return await self.transport.send(policy, tool, dict(request), headers)


def _mirrored(schema: Json, value: Json) -> Iterator[tuple[str, str]]:
    """The arguments that the server wants in headers too."""
    if not isinstance(schema, dict) or value is None:
        return
    if isinstance(name := schema.get("x-mcp-header"), str) and not isinstance(value, dict | list):
        if name.isascii() and name.replace("-", "").replace("_", "").isalnum():
            yield f"Mcp-Param-{name}", mcp.to_header(forms.as_text(value))
    elif isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for key, inner in properties.items():
            yield from _mirrored(inner, value.get(key))
