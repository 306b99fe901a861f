"""Compiles a tool's `mcp` key, which names a server's tool, prompt, resource or instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, get_args

from maf_gateway.policy.compile.remotes import McpKind, McpTool
from maf_gateway.policy.compile.uri_templates import Resources, UriTemplate
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.schema import spec

_KEYS_OF_KIND = {"prompt": {"title", "text_pin"}, "resource": {"title", "mime_type"}}


def compile_entry(written: spec.McpToolSpec, place: Place, servers: Collection[str]) -> McpTool:
    if written.server not in servers:
        (place / "server").error(unknown("MCP server", written.server, servers))
    kinds: list[McpKind] = [k for k in get_args(McpKind) if getattr(written, k) is not None]
    if len(kinds) != 1:
        place.error("give one of 'tool', 'prompt', 'resource' and 'instructions: true'")
        return McpTool(written.server, "", "")
    kind, uris = kinds[0], None
    for key in written.model_fields_set - {"server", "pin", kind, *_KEYS_OF_KIND.get(kind, ())}:
        (place / key).error(f"'{key}' has no meaning beside '{kind}'; remove it")
    if written.resource is not None:
        try:
            uris = UriTemplate(written.resource)
        except ValueError as error:
            (place / "resource").error(str(error))
    elif written.pin is None:
        place.error("'pin' is required; add it")
    name = written.tool or written.prompt or written.resource or ""
    return McpTool(written.server, name, written.pin or "", kind, written.text_pin or "", uris)


def with_schema(tool: spec.ToolSpec) -> spec.ToolSpec:
    """A template takes the URI to read. A single resource and instructions take nothing."""
    written = tool.mcp
    if (
        tool.input_schema is not None
        or not written
        or not (written.resource or written.instructions)
    ):
        return tool
    schema: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
    if "{" in (written.resource or ""):
        hint = f"A URI of the form {written.resource}"
        if written.pin:
            schema["required"] = ["uri"]
        else:
            hint += ". Leave it out to list the resources."
        schema["properties"] = {"uri": {"type": "string", "description": hint}}
    return tool.model_copy(update={"input_schema": schema})


def compile_resources(
    runners: Mapping[str, object], places: Mapping[str, Place]
) -> dict[str, Resources]:
    """By server."""
    found: dict[str, dict[str, tuple[str, UriTemplate]]] = defaultdict(dict)
    for name, runs in runners.items():
        if isinstance(runs, McpTool) and runs.uris:
            first = found[runs.server].setdefault(runs.name, (name, runs.uris))[0]
            if first != name:
                (places[name] / "mcp" / "resource").error(f"'{first}' has it too; keep one")
    return {server: Resources(entries.values()) for server, entries in found.items()}
