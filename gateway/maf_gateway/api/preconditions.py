"""Offers a conditional request's headers as a tool's arguments."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from multidict import istr

from maf_gateway.bodies import Body
from maf_gateway.call import Call
from maf_gateway.errors import invalid_argument
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.preconditions import arguments_for
from maf_gateway.policy.compile.schemas import PRECONDITIONS
from maf_gateway.policy.model import Tool

_HEADERS = tuple(map(istr, PRECONDITIONS))
_IF_MATCH = "If-Match", "Optional. An ETag from a read, with its quotes: act only if it is current."
_LISTED = {
    "get": ("If-None-Match", "Optional. An earlier ETag, with its quotes: 304 if it is current."),
    **dict.fromkeys(("put", "patch", "delete"), _IF_MATCH),
}


def listed_schema(tool: Tool) -> dict[str, Any]:
    """A model sends no argument that the schema lacks, so it gets the one that suits the method."""
    offered = tool.offered_schema
    schema: dict[str, Any] = offered.document if offered else {"type": "object"}
    name, description = _LISTED.get(tool.spec.method, ("", ""))
    # A tool with no properties takes any arguments, and would seem to take this one alone.
    if name not in tool.preconditions or "properties" not in schema:
        return schema
    added = {name: {"type": "string", "description": description}}
    return schema | {"properties": schema["properties"] | added}


def take_from_headers(request: web.Request, call: Call) -> None:
    headers = request.headers
    given = {str(name): ", ".join(headers.getall(name)) for name in _HEADERS if name in headers}
    if given and (tool := call.policy.tools.get(call.name)) and isinstance(tool.runs, Endpoint):
        names = arguments_for(tool.runs.placements)
        arguments = {names[header]: text for header, text in given.items() if header in names}
        call.read_body = partial(_with, call.read_body, arguments)


async def _with(read_body: Callable[[], Awaitable[Body]], added: dict[str, str]) -> Body:
    body = await read_body()
    if not isinstance(body.value, dict):
        return body
    for name, text in added.items():
        if not text.isascii():
            raise invalid_argument(name, "it must be ASCII")
        if body.value.get(name) not in (None, text):
            raise invalid_argument(name, "the header and the body give it different values")
    return Body(body.value | added, body.size + sum(map(len, added.values())))
