"""Compiles `models` and `mcp_servers`. Each becomes a tool that no agent can name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec

MODEL_PREFIX = "model:"

_OF_HTTP = ("headers", "oauth", "query", "tls")
# A server lives on between calls, and is often written for a heavier runtime.
_SERVER_SANDBOX = {"cpu_s": 3600, "memory_mb": 4096, "processes": 64}


@dataclass(frozen=True, slots=True)
class McpTool:
    server: str
    name: str
    pin: str


def tool_for_model(model: spec.ModelSpec, place: Place) -> Placed[spec.ToolSpec]:
    limits = ("rate_limit", "total_rate_limit", "max_concurrency", "circuit", "timeout_ms")
    keys = {key: getattr(model, key) for key in (*_OF_HTTP, *limits, "pii_types")}
    if model.api_key is not None:
        is_openai = model.api == "openai"
        key = (
            {"Authorization": f"Bearer {model.api_key}"}
            if is_openai
            else {"X-Api-Key": model.api_key}
        )
        keys["headers"] = key | model.headers
    if model.price is None and (model.max_cost_per_day or model.max_cost_per_month):
        place.error("a budget in money needs a 'price'")
    name, most = MODEL_PREFIX + model.name, 64 * 2**20
    return _tool(name, place, endpoint=model.base_url, max_result_bytes=most, **keys)


def tool_for_server(server: spec.McpServerSpec, place: Place) -> Placed[spec.ToolSpec]:
    if (server.url is None) == (server.command is None):
        place.error("an MCP server has a 'url' or a 'command'; give one")
    for key in server.model_fields_set.intersection(["sandbox"] if server.url else _OF_HTTP):
        (place / key).error(f"'{key}' has no meaning for this kind of server; remove it")
    name = f"mcp:{server.name}"
    if server.command is None:
        keys = {key: getattr(server, key) for key in _OF_HTTP}
        return _tool(name, place, endpoint=server.url or "http://localhost", **keys)
    given = server.sandbox.model_dump(exclude_unset=True)
    sandbox = spec.SandboxSpec.model_validate(_SERVER_SANDBOX | given)
    return _tool(name, place, command=server.command, sandbox=sandbox, input_schema={})


def _tool(name: str, place: Place, **keys: Any) -> Placed[spec.ToolSpec]:
    return Placed(spec.ToolSpec.model_construct(name=name, permission_level=1, **keys), place)
