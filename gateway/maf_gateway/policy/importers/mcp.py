"""Writes an MCP server's tools as policy, each pinned to its definition."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.importers.mcp_context import context_entries
from maf_gateway.policy.importers.round_trips import add_by_names
from maf_gateway.policy.importers.writing import dump, printable_line, safe_name
from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.pinning import pin_of
from maf_gateway.upstreams.mcp.starting import StartFailed
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.sandbox.local import LocalUpstream


async def import_mcp(server: dict[str, Any], prefix: str) -> tuple[str, list[str]]:
    """The policy file, and why each tool that is not in it was skipped."""
    tools: list[dict[str, Any]] = []
    names: set[str] = set()
    entries, skipped = await _entries(server)
    for tool in entries:
        name = tool["name"]
        tool["name"] = safe_name(prefix + name, names)
        try:
            _load({"mcp_servers": [server], "tools": [tool]}, resolve=False)
        except SetupError as error:
            skipped.append(printable_line(f"Skipped {name}: {error}"))
        else:
            tools.append(tool)
            names.add(tool["name"])
    add_by_names([tool for tool in tools if "tool" in tool["mcp"]])
    heading = [
        f"The tools of the MCP server '{server['name']}'. No agent is granted any of them yet.",
        "Read each description, since agents will, and check each level: 3 is where the server",
        "says that a tool only reads, and 4 is everything else.",
        "Check each 'restore' too, which is guessed from the names of tools and arguments.",
        *skipped,
    ]
    return dump({"mcp_servers": [server], "tools": tools}, heading), skipped


async def _entries(server: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """Asked exactly as the gateway will ask, in the same sandbox."""
    policy, decoder = _load({"mcp_servers": [server]}, resolve=True), Decoder()
    state = tempfile.TemporaryDirectory()
    http, local = HttpUpstream(decoder), LocalUpstream(decoder, Path(state.name), [])
    for part in (decoder, local):
        part.prepare(policy)
    upstream = McpUpstream(http, local, decoder)
    try:
        name = server["name"]
        tools = [_entry(name, one) for one in (await upstream.definitions(policy, name)).values()]
        context, skipped = await context_entries(upstream, policy, name)
        return tools + context, skipped
    except Unavailable as error:
        lines = error.stderr.splitlines() if isinstance(error, StartFailed) else []
        stderr = "".join(f"\n  {printable_line(line)}" for line in lines)
        raise SetupError(f"Cannot list the server's tools: {error}.{stderr}") from None
    finally:
        await upstream.close()
        await http.close()
        state.cleanup()


def _entry(server: str, definition: Json) -> dict[str, Any]:
    hints = definition.get("annotations")
    only_reads = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return {
        "name": definition["name"],
        "description": definition.get("description") or "",
        "permission_level": 3 if only_reads else 4,
        "mcp": {"server": server, "tool": definition["name"], "pin": pin_of(definition)},
        "input_schema": _without_headers(definition.get("inputSchema") or {"type": "object"}),
    }


def _without_headers(schema: Json) -> Json:
    """The gateway mirrors those arguments into headers itself, so agents need not."""
    if not isinstance(schema, dict):
        return schema
    return {key: _without_headers(value) for key, value in schema.items() if key != "x-mcp-header"}


def _load(document: dict[str, Any], *, resolve: bool) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "imported.yaml")
        file.write_text(dump(document, []), encoding="utf-8")
        try:
            return load_policy(file, resolve=resolve)
        except PolicyError as error:
            raise SetupError("; ".join(error.message for error in error.errors)) from None
