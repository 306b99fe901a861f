"""Writes an MCP server's instructions, prompts and resources as entries under `tools`."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.writing import printable_line
from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.mcp.exchange import Caller
from maf_gateway.upstreams.mcp.pinning import pin_of, pin_of_text
from maf_gateway.upstreams.mcp.upstream import McpUpstream

MAX_RESOURCES = 200

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_LISTS = ("prompts/list", "resources/list", "resources/templates/list")


async def context_entries(
    upstream: McpUpstream, policy: Policy, server: str
) -> tuple[list[dict[str, Any]], list[str]]:
    """The entries, whose names are yet to be made safe, and what could not be listed."""
    session, lists, notes = await upstream.session(policy, server), [], []
    for method in _LISTS:
        try:
            lists.append(await upstream.listing(policy, server, method))
        except Unavailable as error:
            lists.append({})
            notes.append(printable_line(f"Skipped {method} of {server}: {error}"))
    prompts, resources, templates = lists
    entries = []
    if text := session.instructions:
        written = {"server": server, "instructions": True, "pin": pin_of_text(text)}
        entries.append(_entry(f"{server}_instructions", text, written))
    for definition in prompts.values():
        entries.append(await _prompt(upstream, policy, server, definition))
    # The open-ended entries below cover the resources of a server that has too many to review.
    fixed = {uri: one for uri, one in resources.items() if "{" not in uri}
    for method, listed in zip(_LISTS[1:], (fixed, templates), strict=True):
        for uri, definition in listed.items() if len(listed) <= MAX_RESOURCES else ():
            written = {"server": server, "resource": uri, "pin": pin_of(definition, method)}
            name = _text(definition, "name")
            written |= _present(
                title=_text(definition, "title") or name, mime_type=_text(definition, "mimeType")
            )
            entries.append(_entry(f"resource_{name}", _text(definition, "description"), written))
    schemes = {found[0] for uri in (*resources, *templates) if (found := _SCHEME.match(uri))}
    for scheme in sorted(schemes):
        about = f"Any other resource of the server {server}, such as one that a tool links to."
        written = {"server": server, "resource": scheme + "{+rest}"}
        entries.append(_entry(f"{server}_{scheme[:-1]}_resources", about, written))
    return entries, notes


async def _prompt(
    upstream: McpUpstream, policy: Policy, server: str, definition: Json
) -> dict[str, Any]:
    name, listed = definition["name"], definition.get("arguments")
    arguments = [one for one in listed if _text(one, "name")] if isinstance(listed, list) else []
    written = {"server": server, "prompt": name, "pin": pin_of(definition, "prompts/list")}
    written |= _present(title=_text(definition, "title"))
    if not arguments:
        pins = [await _text_pin(upstream, policy, server, name) for _ in range(2)]
        # A prompt whose text differs from one call to the next holds data, and cannot be pinned.
        written |= _present(text_pin=pins[0] if pins[0] == pins[1] else "")
    schema = {
        "type": "object",
        "properties": {
            one["name"]: {"type": "string"}
            | _present(title=_text(one, "title"), description=_text(one, "description"))
            for one in arguments
        },
        **_present(required=[one["name"] for one in arguments if one.get("required") is True]),
        "additionalProperties": False,
    }
    return _entry(name, _text(definition, "description"), written) | {"input_schema": schema}


async def _text_pin(upstream: McpUpstream, policy: Policy, server: str, name: str) -> str:
    tool, params = policy.mcp_servers[server], {"name": name, "arguments": {}}
    session = await upstream.session(policy, server)
    reply = await session.request(policy, tool, "prompts/get", params, Caller())
    with suppress(LookupError, TypeError):
        return pin_of_text(reply.value["result"]["messages"])
    return ""


def _entry(name: str, description: str, written: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "description": description, "permission_level": 3, "mcp": written}


def _text(definition: Json, key: str) -> str:
    found = definition.get(key) if isinstance(definition, dict) else None
    return found if isinstance(found, str) else ""


def _present(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}
