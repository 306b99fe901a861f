"""What the MCP door and the MCP client both know of the protocol."""

from __future__ import annotations

import base64
import re
from importlib.metadata import version

STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26")

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_SERVER = "io.modelcontextprotocol/serverInfo"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

IMPLEMENTATION = {"name": "maf-gateway", "version": version("maf-core")}

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def to_header(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def from_header(value: str | None) -> str | None:
    if value is None or not (wrapped := _WRAPPED.fullmatch(value)):
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
