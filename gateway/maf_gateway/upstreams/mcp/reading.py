"""Reads a server's resources and prompts. Instructions come from the policy, which pins them."""

from __future__ import annotations

import asyncio

from maf_gateway import bodies, jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.mcp.exchange import Caller
from maf_gateway.upstreams.mcp.upstream import McpUpstream


async def read(
    upstream: McpUpstream,
    policy: Policy,
    tool: Tool,
    entry: McpTool,
    arguments: Json,
    caller: Caller,
) -> Answer:
    if entry.kind == "instructions":
        return Answer(200, jsondata.encode(tool.spec.description))
    if entry.is_open_ended and "uri" not in arguments:
        try:
            async with asyncio.timeout(tool.timeout_s):
                return await _covered(upstream, policy, tool, entry)
        except (TimeoutError, Unavailable):
            return Answer(error=TransportError.UNREACHABLE)
    if entry.kind == "prompt":
        method, params = "prompts/get", {"name": entry.name, "arguments": arguments}
    else:
        method, params = "resources/read", {"uri": arguments.get("uri", entry.name)}
    return await upstream.if_pinned(
        policy, tool, entry, lambda session: session.request(policy, tool, method, params, caller)
    )


async def _covered(upstream: McpUpstream, policy: Policy, tool: Tool, entry: McpTool) -> Answer:
    """The server's names and descriptions for these are not pinned, and so are left out."""
    listed = await upstream.listing(policy, entry.server, "resources/list")
    resources = policy.resources[entry.server]

    def encoded() -> bytes:
        return jsondata.encode({"uris": [u for u in listed if resources.entry_for(u) == tool.name]})

    body = await bodies.work_on(sum(map(len, listed)) * 16, encoded)
    is_too_large = len(body) > tool.max_result_bytes
    return Answer(200, error=TransportError.TOO_LARGE) if is_too_large else Answer(200, body)
