"""An MCP tool's reply as one value, so that nothing in it can bypass the scan."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import json_or_text

_REFUSED, _FAILED = 422, 500


class _Result(msgspec.Struct, rename="camel"):
    """`CallToolResult` would drop a block's unknown members, and refuse a new kind of block."""

    content: list[dict[str, Json]] = []
    structured_content: Json = None
    is_error: bool | None = None
    result_type: str = "complete"


def answer_of(tool: Tool, reply: Answer, max_depth: int) -> Answer:
    if reply.error or reply.status // 100 != 2:
        return reply
    return replace(_result_in(tool, reply, max_depth), has_echo=reply.has_echo)


def _result_in(tool: Tool, reply: Answer, max_depth: int) -> Answer:
    try:
        if error := reply.value.get("error"):
            not_run = mcp.INVALID_PARAMS, mcp.INVALID_REQUEST, mcp.METHOD_NOT_FOUND
            return _answer(_REFUSED, error) if error["code"] in not_run else Answer(_FAILED)
        result = msgspec.convert(reply.value["result"], _Result)
        if result.result_type != "complete":
            return _answer(_REFUSED, "The tool asks for input that the gateway cannot give.")
        status = _REFUSED if result.is_error else 200
        if any(block["type"] != "text" for block in result.content):
            if tool.pii != "off" and any(map(_is_binary, result.content)):
                return Answer(status, error=TransportError.UNREADABLE)
            return _answer(status, {"content": result.content}, media.MCP_BLOCKS)
        if result.structured_content is not None:
            return _answer(status, result.structured_content)
        values = [json_or_text(block["text"], max_depth - 1) for block in result.content]
        return _answer(status, values[0] if len(values) == 1 else values or None)
    except (AttributeError, LookupError, TypeError, ValueError):
        return Answer(reply.status, error=TransportError.UNREADABLE)


def _is_binary(block: dict[str, Json]) -> bool:
    if block["type"] == "resource":
        return "blob" in block["resource"]
    return block["type"] not in ("text", "resource_link")


def _answer(status: int, value: Json, media_type: str = media.JSON) -> Answer:
    return Answer(status, jsondata.encode(value), value=value, media_type=media_type)
