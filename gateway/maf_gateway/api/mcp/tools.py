"""Tools and outcomes, as MCP shows them to a model."""

from __future__ import annotations

from typing import Any

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.api import preconditions, reply_headers, wire
from maf_gateway.api.mcp.content import content_of
from maf_gateway.api.mcp.envelope import RpcError
from maf_gateway.call import Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Tool

_NEXT = {
    "stop": "Stop this task, and tell the user why.",
    "correct": "Change the call or your plan.",
    "retry": "You may repeat the call unchanged.",
    "wait": "Tell the user that this waits for a person, and do not say that it is done.",
}


def listing(tool: Tool) -> dict[str, Any]:
    """With no output schema: masking may change any field, and a mismatch ends some runs."""
    description = tool.spec.description
    if tool.spec.requires:
        description += f" Call {', '.join(tool.spec.requires)} first."
    schema = preconditions.listed_schema(tool)
    # As an `mcp.Tool`, each schema would be copied, which stalls calls during a long listing.
    return {
        "name": tool.name,
        "description": description.strip(),
        "inputSchema": {"properties": {}, **schema, "type": "object"},
        "annotations": {
            "readOnlyHint": tool.effect == "read",
            "destructiveHint": tool.effect == "mutating",
            "openWorldHint": tool.external,
        },
    }


def result_of(outcome: Outcome) -> dict[str, Any]:
    call, result = outcome
    if isinstance(result, Refusal):
        return _refused(result, call.id)
    content = reply_headers.for_model(content_of(result, call.answer, call.id), call.shown_head)
    return content | {"isError": False}


def _refused(refusal: Refusal, call_id: str) -> dict[str, Any]:
    code, problem = refusal.code, wire.problem_document(refusal, call_id)
    message = f"{code.name} {code.title}. {refusal.detail}"
    if code is Code.ERR711:
        raise RpcError(mcp.INVALID_PARAMS, message, problem)
    message += f" {_NEXT[refusal.disposition]}"
    if refusal.retry_after:
        message += f" Wait {wire.whole_seconds(refusal.retry_after)} s first."
    for name in ("approval_id", "tool_body", "http"):
        if name in refusal.members:
            message += f" {name}: {jsondata.encode(refusal.members[name]).decode()}"
    # Some frameworks show a model the text alone, and others the structured content alone.
    text, structured = mcp.TextContent(type="text", text=message), {"message": message, **problem}
    return mcp.dump(
        mcp.CallToolResult(content=[text], structured_content=structured, is_error=True)
    )
