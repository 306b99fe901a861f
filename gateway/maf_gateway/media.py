"""What a media type means for scanning."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
EVENTS = "text/event-stream"
MCP_BLOCKS = "application/vnd.maf.mcp-content+json"

Kind = Literal["json", "form", "text", "events", "binary"]

_TEXTUAL = ("xml", "yaml", "ndjson", "jsonl", "json-seq", "javascript", "/graphql", "/sql", "/toml")


@lru_cache(maxsize=256)
def kind_of(media_type: str) -> Kind:
    if media_type.endswith(("/json", "+json")):
        return "json"
    if media_type in (FORM, EVENTS):
        return "form" if media_type == FORM else "events"
    return "text" if media_type.startswith("text/") or media_type.endswith(_TEXTUAL) else "binary"
