"""An MCP server's reply as one value, so that nothing in it can bypass the scan."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.layout import Layout
from maf_gateway.upstreams.mcp.blocks import Blocks
from maf_gateway.upstreams.mcp.parts import joined
from maf_gateway.upstreams.mcp.pinning import pin_of_text

_REFUSED, _FAILED = 422, 500


class _Result(msgspec.Struct, rename="camel"):
    """`CallToolResult` would drop a block's unknown members, and refuse a new kind of block."""

    content: list[dict[str, Json]] = []
    structured_content: Json = None
    is_error: bool | None = None
    result_type: str = "complete"
    contents: list[dict[str, Json]] = []
    description: str | None = None
    messages: list[dict[str, Json]] = []


def answer_of(tool: Tool, reply: Answer, max_depth: int) -> Answer:
    if reply.error or reply.status // 100 != 2:
        return reply
    try:
        answer = _result_in(tool, reply.value, max_depth)
    except (AttributeError, LookupError, TypeError, ValueError):
        answer = Answer(reply.status, error=TransportError.UNREADABLE)
    return replace(answer, has_echo=reply.has_echo)


def _result_in(tool: Tool, reply: Json, max_depth: int) -> Answer:
    entry = tool.runs
    assert isinstance(entry, McpTool)
    if error := reply.get("error"):
        not_run = (
            mcp.INVALID_PARAMS,
            mcp.INVALID_REQUEST,
            mcp.METHOD_NOT_FOUND,
            mcp.MISSING_REQUIRED_CLIENT_CAPABILITY,
            mcp.URL_ELICITATION_REQUIRED,
            mcp.RESOURCE_NOT_FOUND,
        )
        # A resource or a prompt has no `isError`, so its handler's own errors come this way.
        is_own = error["code"] in not_run or entry.kind != "tool"
        return _answer(_REFUSED, error) if is_own else Answer(_FAILED)
    result, blocks, layout = msgspec.convert(reply["result"], _Result), Blocks(tool), Layout()
    if result.result_type != "complete":
        return _answer(_REFUSED, "The tool asks for input that the gateway cannot give.")
    value: Json
    if entry.kind == "resource":
        value = {"contents": list(map(blocks.contents, result.contents))}
    elif entry.kind == "prompt":
        if entry.text_pin not in ("", pin_of_text(result.messages)):
            return Answer(error=TransportError.CHANGED)
        value = {"description": result.description} if result.description else {}
        value["messages"] = [m | {"content": blocks.block(m["content"])} for m in result.messages]
    else:
        content, has_labels = list(map(blocks.block, result.content)), bool(tool.spec.pii_fields)
        value, layout = joined(
            content, result.structured_content, max_depth - 1, has_labels=has_labels
        )
    status = _REFUSED if result.is_error else 200
    if result.structured_content is None and (media_type := blocks.all_withheld_as):
        return Answer(status, error=TransportError.BINARY, media_type=media_type)
    value, binary = blocks.located(value)
    return _answer(status, value, replace(layout, binary=binary))


def _answer(status: int, value: Json, layout: Layout | None = None) -> Answer:
    return Answer(status, jsondata.encode(value), value=value, layout=layout)
