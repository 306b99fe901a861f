"""Resources, prompts and instructions. Each is an entry under `tools`, read by a call."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.api import wire
from maf_gateway.api.mcp.envelope import Message, RpcError
from maf_gateway.bodies import Body
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.remotes import McpKind, McpTool
from maf_gateway.policy.model import Agent, Tool

_NO_SUCH = "No such {} is granted to you. Use one of those that you can list."


@dataclass(frozen=True)
class ServerContext:
    gateway: Gateway
    agent: Agent
    new_call: Callable[[], Call]

    async def greeting(self) -> dict[str, Any]:
        """The capabilities and instructions. A server's are left out if their call is refused."""
        tools = [grant.tool for grant in self.agent.grants.values()]
        kinds = {tool.mcp_kind for tool in tools} - {"instructions"} | {"tool"}
        names = [tool.name for tool in tools if tool.mcp_kind == "instructions"]
        text = "\n\n".join(filter(None, await asyncio.gather(*map(self._optional, names))))
        capabilities: dict[str, Any] = {"capabilities": {f"{kind}s": {} for kind in sorted(kinds)}}
        return capabilities | ({"instructions": text} if text else {})

    def prompts(self) -> dict[str, Any]:
        tools = [tool for tool, _ in self._entries("prompt")]
        return {"prompts": [_described(tool) | {"arguments": _arguments(tool)} for tool in tools]}

    def templates(self) -> dict[str, Any]:
        listed = [
            _described(tool) | {"uriTemplate": entry.name}
            for tool, entry in self._entries("resource")
            if entry.uris and not entry.uris.is_fixed
        ]
        return {"resourceTemplates": listed}

    async def resources(self) -> dict[str, Any]:
        entries = self._entries("resource")
        listed = [_described(t) | {"uri": e.name} for t, e in entries if e.uris and e.uris.is_fixed]
        names = [tool.name for tool, entry in entries if entry.is_open_ended]
        for found in filter(None, await asyncio.gather(*map(self._optional, names))):
            listed += ({"uri": uri, "name": uri} for uri in found["uris"])
        return {"resources": listed}

    async def get_prompt(self, call: Call) -> dict[str, Any]:
        tool = call.policy.tools.get(call.name)
        if not (tool and tool.mcp_kind == "prompt"):
            raise await self._unknown(call, "prompt", mcp.INVALID_PARAMS)
        return await self._result(call, mcp.INVALID_PARAMS)

    async def read_resource(self, call: Call, message: Message) -> dict[str, Any]:
        uri, policy = call.name, call.policy
        not_found = mcp.INVALID_PARAMS if message.stateless else mcp.RESOURCE_NOT_FOUND
        names = filter(None, (resources.entry_for(uri) for resources in policy.resources.values()))
        entries = [(name, policy.tools[name].runs) for name in names]
        # Of several servers that cover a URI, a granted one with the closest entry gets it.
        ranked = [
            (name in self.agent.grants, entry.uris.specificity, name, entry.uris.is_fixed)
            for name, entry in entries
            if isinstance(entry, McpTool) and entry.uris
        ]
        if not ranked:
            call.name = message.method
            raise await self._unknown(call, "resource", not_found, uri=uri)
        *_, name, is_fixed = max(ranked)
        _address(call, name, {} if is_fixed else {"uri": uri})
        return await self._result(call, not_found, uri=uri)

    def _entries(self, kind: McpKind) -> list[tuple[Tool, McpTool]]:
        tools = self.gateway.kill_switches.tools_of(self.agent)
        return [(t, t.runs) for t in tools if isinstance(t.runs, McpTool) and t.runs.kind == kind]

    async def _optional(self, name: str) -> Json:
        _address(call := self.new_call(), name, {})
        call.wait_s = call.idempotency_key = None
        result = (await self.gateway.run(call)).result
        return None if isinstance(result, Refusal) else jsondata.decode(result)

    async def _result(self, call: Call, invalid: int, **data: str) -> dict[str, Any]:
        result = (await self.gateway.run(call)).result
        if not isinstance(result, Refusal):
            return dict(jsondata.decode(result))
        is_invalid = result.code in (Code.ERR702, Code.ERR722, Code.ERR761)
        raise _error(invalid if is_invalid else mcp.INTERNAL_ERROR, result, call, data)

    async def _unknown(self, call: Call, kind: McpKind, code: int, **data: str) -> RpcError:
        """A person or a link chooses these, so an unknown one does not close the task."""
        await self.gateway.refuse(call, refusal := Refusal(Code.ERR702, _NO_SUCH.format(kind)))
        return _error(code, refusal, call, data)


def _address(call: Call, name: str, arguments: Json) -> None:
    body = Body(arguments, len(jsondata.encode(arguments)))

    async def read_body() -> Body:
        return body

    call.name, call.read_body, call.body_bytes = name, read_body, body.size


def _error(code: int, refusal: Refusal, call: Call, data: dict[str, str]) -> RpcError:
    problem = jsondata.decode(jsondata.encode(wire.problem_document(refusal, call.id)))
    message = f"{refusal.code.name} {refusal.code.title}. {refusal.detail}"
    if isinstance(own := problem.get("tool_body"), dict) and "message" in own:
        message += f" The server said: {own['message']}"
    return RpcError(code, message, problem | data)


def _described(tool: Tool) -> dict[str, Any]:
    assert tool.spec.mcp
    written = tool.spec.mcp
    members = {
        "name": tool.name,
        "title": written.title,
        "description": tool.spec.description,
        "mimeType": written.mime_type,
    }
    return {name: value for name, value in members.items() if value}


def _arguments(tool: Tool) -> list[dict[str, Any]]:
    schema = tool.offered_schema.document if tool.offered_schema else {}
    return [
        {"name": name, "required": name in schema.get("required", ())}
        | {key: own[key] for key in ("title", "description") if own is not True and key in own}
        for name, own in schema.get("properties", {}).items()
        if own is not False
    ]
