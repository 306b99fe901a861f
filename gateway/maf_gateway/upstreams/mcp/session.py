"""A session with one MCP server, in whichever protocol revision it supports."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

from maf_gateway import forms, jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Progress
from maf_gateway.upstreams.mcp.transports import Transport

MAX_PAGES = 100

_DISCOVERY_S = 10
_PINNED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


def pin_of(definition: Json) -> str:
    pinned = {key: definition[key] for key in _PINNED if definition.get(key) is not None}
    return "sha256:" + hashlib.sha256(jsondata.encode_sorted(pinned)).hexdigest()


class Session:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._version = mcp.STATELESS
        self._numbers = itertools.count(1)

    async def handshake(self, policy: Policy, server: Tool) -> None:
        # An older server refuses `server/discover`, or over stdio may just ignore it.
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_DISCOVERY_S):
                found = await self._result(policy, server, "server/discover", {})
            versions = found.get("supportedVersions")
            if isinstance(versions, list) and mcp.STATELESS in versions:
                return
        self._version = mcp.HANDSHAKES[0]
        hello = mcp.InitializeRequestParams(
            protocol_version=self._version,
            capabilities=mcp.ClientCapabilities(),
            client_info=mcp.Implementation(**mcp.IMPLEMENTATION),
        )
        agreed = await self._result(policy, server, "initialize", mcp.dump(hello))
        if (version := agreed.get("protocolVersion")) not in (*mcp.HANDSHAKES, "2024-11-05"):
            raise Unavailable("it speaks no revision of MCP that this gateway does")
        self._version = version
        ready = mcp.dump(mcp.JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized"))
        await self.transport.send(policy, server, ready, {"MCP-Protocol-Version": version})

    async def definitions(self, policy: Policy, server: Tool) -> dict[str, Json]:
        """Each is kept as it was sent, since `Tool` would change what its pin is a hash of."""
        found: dict[str, Json] = {}
        cursor: dict[str, Json] = {}
        for _ in range(MAX_PAGES):
            page = await self._result(policy, server, "tools/list", cursor)
            for tool in page["tools"] if isinstance(page.get("tools"), list) else [None]:
                if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
                    raise Unavailable("its list of tools is malformed")
                found[tool["name"]] = tool
            if not page.get("nextCursor"):
                return found
            cursor = {"cursor": page["nextCursor"]}
        raise Unavailable(f"its list of tools has over {MAX_PAGES} pages")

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
        headers = {"Mcp-Name": mcp.to_header(definition["name"])}
        headers |= _mirrored(definition.get("inputSchema"), arguments)
        if on_progress:
            self.transport.progress_handlers[token["progressToken"]] = on_progress
        try:
            return await self._ask(policy, tool, "tools/call", params, headers)
        finally:
            self.transport.progress_handlers.pop(token.get("progressToken", ""), None)

    async def _result(self, policy: Policy, server: Tool, method: str, params: Json) -> Json:
        answer = await self._ask(policy, server, method, params, {})
        if isinstance(answer.value, dict) and isinstance(answer.value.get("result"), dict):
            return answer.value["result"]
        raise Unavailable(f"{method} failed: {answer.error or f'status {answer.status}'}")

    async def _ask(
        self, policy: Policy, tool: Tool, method: str, params: Json, headers: dict[str, str]
    ) -> Answer:
        if self._version == mcp.STATELESS:
            envelope = {
                mcp.PROTOCOL_VERSION_META_KEY: self._version,
                mcp.CLIENT_CAPABILITIES_META_KEY: {},
                mcp.CLIENT_INFO_META_KEY: mcp.IMPLEMENTATION,
            }
            params = params | {"_meta": params.get("_meta", {}) | envelope}
            headers = headers | {"Mcp-Method": method}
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
