"""Keeps a grant of one MCP resource, or of one template, from reaching any other."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import invalid_argument
from maf_gateway.policy.compile.remotes import McpTool


async def resource_uri(call: Call, env: Environment) -> None:
    """The URI of an MCP resource belongs to the entry that is called, and to no other."""
    if not (isinstance(runs := call.tool.runs, McpTool) and runs.uris):
        return
    if "uri" not in call.arguments and (runs.uris.is_fixed or runs.is_open_ended):
        return
    uri = call.arguments.get("uri")
    if not isinstance(uri, str) or call.policy.resources[runs.server].entry_for(uri) != call.name:
        cause = f"it must fit {runs.name}, have no dot segment, and name no other entry's resource"
        raise invalid_argument("uri", cause)
