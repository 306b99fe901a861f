"""Takes a masked result apart into MCP's content blocks and structured content."""

from __future__ import annotations

import base64
from contextlib import suppress
from typing import Any

import msgspec

from maf_gateway import jsondata, media
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.layout import Layout, Part, value_at

_BLOCKS = ("text", "image", "audio", "resource", "resource_link")
_MEDIA = ("image", "audio")
_INDENT = 2


def content_of(result: bytes, answer: Answer | None, call_id: str) -> dict[str, Any]:
    """It is no `CallToolResult`, which drops unknown members and slows every call."""
    structured = {"structuredContent": msgspec.Raw(result)} if result.startswith(b"{") else {}
    # Masking may have changed even a key. What then has no such parts goes as text.
    with suppress(LookupError, TypeError):
        if answer and answer.layout and answer.layout.parts:
            return _parts(jsondata.decode(result), answer.layout)
        if answer and answer.media_type == media.MCP_BLOCKS:
            return {"content": list(map(_block, jsondata.decode(result)["content"]))}
        if answer and answer.layout and media.kind_of(answer.media_type) == "binary":
            encoded = jsondata.decode(result)["base64"]
            return {"content": [_file(encoded, answer.media_type, call_id)], **structured}
    text = jsondata.decode(result) if result.startswith(b'"') else result.decode()
    return {"content": [{"type": "text", "text": text}], **structured}


def _parts(value: Json, layout: Layout) -> dict[str, Any]:
    own = layout.without_added(value)
    content = [_part(value_at(value if p.is_block else own, p.path), p) for p in layout.parts]
    if layout.structured is not None:
        structured = value_at(own, layout.structured)
    else:
        structured = value if layout.parts[0].path == () else None
    # The older revisions take an object alone.
    if isinstance(structured, dict):
        return {"content": content, "structuredContent": structured}
    return {"content": content}


def _part(value: Json, part: Part) -> Json:
    if part.is_block:
        return _block(value)
    if isinstance(value, str):
        text = value
    elif part.spelling and jsondata.decode(part.spelling) == value:
        text = part.spelling
    else:
        indent = _INDENT if "\n" in (part.spelling or "") else -1
        text = msgspec.json.format(jsondata.encode(value), indent=indent).decode()
    annotations = {"annotations": part.annotations} if part.annotations else {}
    return {"type": "text", "text": text, **annotations}


def _block(block: Json) -> Json:
    """A client refuses a whole result for one block of a kind that it does not know."""
    if block["type"] in _BLOCKS:
        return block
    return {"type": "text", "text": jsondata.encode(block).decode()}


def _file(encoded: str, media_type: str, call_id: str) -> Json:
    if (kind := media_type.partition("/")[0]) in _MEDIA:
        return {"type": kind, "data": encoded, "mimeType": media_type}
    text = media.plain_text(base64.b64decode(encoded))
    data = {"blob": encoded} if text is None else {"text": text}
    resource = {"uri": f"urn:maf:call:{call_id}", "mimeType": media_type, **data}
    return {"type": "resource", "resource": resource}
