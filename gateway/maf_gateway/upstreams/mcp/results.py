"""An MCP tool's reply as one value, so that nothing in it can bypass the scan."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.layout import Layout
from maf_gateway.upstreams.mcp.blocks import Blocks
from maf_gateway.upstreams.mcp.parts import joined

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
        status, blocks = _REFUSED if result.is_error else 200, Blocks(tool)
        value, layout = joined(
            list(map(blocks.block, result.content)),
            result.structured_content,
            max_depth - 1,
            has_labels=bool(tool.spec.pii_fields),
        )
        if result.structured_content is None and (media_type := blocks.all_withheld_as):
            return Answer(status, error=TransportError.BINARY, media_type=media_type)
        value, binary = blocks.located(value)
        return _answer(status, value, replace(layout, binary=binary))
    except (AttributeError, LookupError, TypeError, ValueError):
        return Answer(reply.status, error=TransportError.UNREADABLE)


def _answer(status: int, value: Json, layout: Layout | None = None) -> Answer:
    return Answer(status, jsondata.encode(value), value=value, layout=layout)
