"""Well-formed messages, for the targets to start from."""

from __future__ import annotations

from typing import Any

RECORD = {
    "id": 7,
    "note": "Call back on Monday",
    "rows": [["city", "count"], ["Porto", 2.5]],
    "nested": {"log": 'level=info msg="ok"\nurl=https://shop.example/a?b=c%20d', "none": None},
    "embedded": '{"items": [{"label": "x"}]}',
}
MEDIA_TYPES = (
    *("application/json", "application/problem+json", "application/x-www-form-urlencoded"),
    *("text/plain", "text/csv", "text/html", "application/xml", "application/x-ndjson"),
    *("text/event-stream", "image/png", "application/vnd.maf.mcp-content+json", ""),
)
CHARSETS = (
    *("utf-8", "latin-1", "gb18030", "utf-7", "unicode_escape", "raw_unicode_escape", "idna"),
    *("punycode", "undefined", "hex", "rot13", "zlib", "nonesuch", '""', "é", "\udc80"),
)
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "note", "arguments": '{"a":1}'}}
MESSAGE = {"role": "assistant", "content": "Hello", "refusal": None, "tool_calls": [TOOL_CALL]}
COMPLETION = {
    "id": "chatcmpl-1",
    "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "tool_calls"}],
    "usage": {"total_tokens": 30},
}
PROMPT: dict[str, Any] = {
    "model": "hosted",
    "messages": [
        {"role": "system", "content": "Be brief.", "name": "host"},
        {"role": "user", "content": [{"type": "text", "text": "Who is it?"}]},
        MESSAGE,
        {"role": "tool", "tool_call_id": "c1", "content": '{"rows": []}'},
    ],
    "tools": [{"type": "function", "function": {"name": "mine", "parameters": {}}}],
    "stream_options": {"include_usage": True},
    "max_tokens": 5,
    "metadata": {"a": "b"},
}
MCP_RESULTS = (
    {"result": {"content": [{"type": "text", "text": "Fine"}], "isError": False}},
    {"result": {"content": [], "structuredContent": RECORD, "resultType": "complete"}},
    {"result": {"content": [{"type": "text", "text": "[1]"}] * 2, "isError": True}},
    {"result": {"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}]}},
    {"result": {"content": [{"type": "resource_link", "uri": "a:b", "name": "c"}]}},
    {"result": {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]}},
    {"error": {"code": -32602, "message": "No", "data": {"why": "Because"}}},
)
SCHEMA_PARTS: tuple[dict[str, Any], ...] = (
    *({"$ref": to} for to in ("#", "#/$defs/count", "#/components/schemas/Item", "#/paths", "%")),
    *({key: [{"$ref": "#"}, True]} for key in ("allOf", "anyOf", "oneOf", "prefixItems")),
    *({"not": {"$ref": "#"}}, {"$id": "a:b"}, {"$anchor": "a"}, {"$dynamicRef": "#a"}),
    *({"pattern": text} for text in ("(?=a)", "(a*)*b", "a{99999}", "\\p{L}")),
    *({"$schema": "http://json-schema.org/draft-04/schema#"}, {"nullable": True}),
    *({"multipleOf": 5e-324}, {"format": "regex"}, {"enum": []}, {"const": float("inf")}),
    *({"discriminator": {"propertyName": "a"}}, {"additionalProperties": {"type": "array"}}),
    *({"style": "deepObject", "explode": True}, {"readOnly": True}, {"x-mcp-header": "A b"}),
)


def chunks_of(deltas: list[Any]) -> list[Any]:
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [{"id": "chatcmpl-1", "choices": [choice]} for choice in choices]
    return [*chunks, {"choices": [], "usage": {"total_tokens": 30}}]


def mcp_call(name: str, arguments: Any) -> dict[str, Any]:
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": 1}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
