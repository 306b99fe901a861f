"""Writes MCP servers' tools as policy, each pinned to its definition."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.importers.agents import NewAgent, who_is_granted
from maf_gateway.policy.importers.mcp_context import context_entries
from maf_gateway.policy.importers.openapi.document import Unsupported
from maf_gateway.policy.importers.openapi.schemas import json_schema
from maf_gateway.policy.importers.round_trips import add_by_names
from maf_gateway.policy.importers.writing import dump, printable_line, safe_name
from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.pinning import pin_of
from maf_gateway.upstreams.mcp.starting import StartFailed
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.sandbox.local import LocalUpstream

Entry = dict[str, Any]


@dataclass
class Imported:
    server: Entry
    tools: list[Entry] = field(default_factory=list)
    context: list[Entry] = field(default_factory=list)
    """Its instructions, prompts and resources, which are granted as tools are."""
    notes: list[str] = field(default_factory=list)

    def add(self, entries: list[Entry], entry: Entry) -> None:
        renamed = entry | {"name": "imported"}
        try:
            load({"mcp_servers": [self.server], "tools": [renamed]}, resolve=False)
        except SetupError as error:
            self.skip(entry["name"], error)
        else:
            entries.append(entry)

    def skip(self, name: str, error: Exception) -> None:
        self.notes.append(printable_line(f"Skipped {name}: {error}"))


async def import_server(
    server: Entry, proxy: str | None = None, private: Sequence[Path] = ()
) -> Imported:
    """Raises SetupError, with the server's standard error, if it cannot be listed."""
    imported = Imported(server)
    async with _connected(server, proxy, private) as (upstream, policy):
        definitions = await upstream.definitions(policy, server["name"])
        context, imported.notes = await context_entries(upstream, policy, server["name"])
    for definition in definitions.values():
        try:
            tool, differences = _tool(server["name"], definition)
        except Unsupported as error:
            imported.skip(definition["name"], error)
        else:
            imported.add(imported.tools, tool)
            imported.notes += (printable_line(f"In {tool['name']}, {one}.") for one in differences)
    for entry in context:
        imported.add(imported.context, entry)
    return imported


def write_policy(
    servers: Sequence[Imported],
    prefix: str = "",
    agent: NewAgent | None = None,
    binary_types: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> str:
    _name_tools(servers, prefix)
    for imported in servers:
        add_by_names(imported.tools)
    tools = [tool for imported in servers for tool in (*imported.tools, *imported.context)]
    for tool in tools:
        if binary_types and "instructions" not in tool["mcp"]:
            tool["binary_types"] = list(binary_types)
    document = {"mcp_servers": [imported.server for imported in servers], "tools": tools}
    heading = [
        f"Imported from MCP servers. {who_is_granted(agent)}",
        "Read each description, since agents will, and check each level: 3 is where the server",
        "says that a tool only reads, and 4 is everything else.",
        "Check each 'restore' too, which is guessed from the names of tools and arguments.",
        "Images and other binary parts pass only where 'binary_types' lists their type.",
        *notes,
    ]
    return dump((agent.section(tools) if agent else {}) | document, heading)


def load(document: Entry, *, resolve: bool) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "imported.yaml")
        file.write_text(dump(document, []), encoding="utf-8")
        try:
            return load_policy(file, resolve=resolve)
        except PolicyError as error:
            raise SetupError("; ".join(error.message for error in error.errors)) from None


@asynccontextmanager
async def _connected(
    server: Entry, proxy: str | None, private: Sequence[Path]
) -> AsyncIterator[tuple[McpUpstream, Policy]]:
    """The server is asked as the gateway will ask it, in the same sandbox, with an empty state."""
    outbound = {"outbound_proxy": {"url": proxy}} if proxy else {}
    policy, decoder = load({"mcp_servers": [server], **outbound}, resolve=True), Decoder()
    with tempfile.TemporaryDirectory() as state:
        http, local = HttpUpstream(decoder), LocalUpstream(decoder, Path(state), private)
        for part in (decoder, local):
            part.prepare(policy)
        upstream = McpUpstream(http, local, decoder)
        try:
            yield upstream, policy
        except Unavailable as error:
            lines = error.stderr.splitlines() if isinstance(error, StartFailed) else []
            stderr = "".join(f"\n  {printable_line(line)}" for line in lines)
            raise SetupError(f"Cannot list the server's tools: {error}.{stderr}") from None
        finally:
            await upstream.close()
            await http.close()


def _tool(server: str, definition: Json) -> tuple[Entry, list[str]]:
    """With where its schema differs from the server's."""
    name, hints = definition["name"], definition.get("annotations")
    only_reads = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    if not isinstance(written := definition.get("inputSchema") or {}, dict):
        raise Unsupported("its schema is not an object")
    # This leaves out `x-mcp-header` too: the gateway mirrors those arguments itself.
    schema, differences = json_schema(written)
    tool = {
        "name": name,
        "description": definition.get("description") or "",
        "permission_level": 3 if only_reads else 4,
        "mcp": {"server": server, "tool": name, "pin": pin_of(definition)},
        "input_schema": schema,
    }
    return tool, differences


def _name_tools(servers: Sequence[Imported], prefix: str) -> None:
    """A name that several servers use gets each one's name before it, whatever their order."""
    tools = [tool for imported in servers for tool in imported.tools]
    entries = [*tools, *(entry for imported in servers for entry in imported.context)]
    pairs = {(safe_name(entry["name"], ()), entry["mcp"]["server"]) for entry in entries}
    users = Counter(name for name, _ in pairs)
    taken: set[str] = set()
    for entry in entries:
        is_shared = users[safe_name(entry["name"], ())] > 1
        name = prefix + f"{entry['mcp']['server']}_" * is_shared + entry["name"]
        entry["name"] = safe_name(name, taken)
        taken.add(entry["name"])
