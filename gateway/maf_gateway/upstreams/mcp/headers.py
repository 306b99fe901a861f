"""What a request of the newest revision repeats in HTTP headers."""

from __future__ import annotations

from maf_gateway import forms
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json


def request_headers(revision: str, method: str, params: Json) -> dict[str, str]:
    headers = {"MCP-Protocol-Version": revision, "Mcp-Method": method}
    if method in mcp.NAMED_BY and isinstance(name := params.get(mcp.NAMED_BY[method]), str):
        headers["Mcp-Name"] = mcp.to_header(name)
    return headers


def argument_headers(schema: Json, value: Json) -> dict[str, str]:
    """The arguments that a tool's schema marks with `x-mcp-header`."""
    headers: dict[str, str] = {}
    if not isinstance(schema, dict) or value is None:
        return headers
    if isinstance(name := schema.get("x-mcp-header"), str) and not isinstance(value, dict | list):
        if name.isascii() and name.replace("-", "").replace("_", "").isalnum():
            headers[f"Mcp-Param-{name}"] = mcp.to_header(forms.as_text(value))
    elif isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for key, inner in properties.items():
            headers |= argument_headers(inner, value.get(key))
    return headers
