"""Compiles `models` and `mcp_servers`. Each becomes a tool that no agent can name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from maf_gateway.policy.compile.uri_templates import UriTemplate
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec

McpKind = Literal["tool", "prompt", "resource", "instructions"]

MODEL_PREFIX = "model:"
SERVER_PREFIX = "mcp:"

_OF_HTTP = ("headers", "oauth", "query", "tls", "user_assertion")
# A server lives on between calls, and is often written for a heavier runtime.
_SERVER_SANDBOX = {"cpu_s": 3600, "memory_mb": 4096, "processes": 64}


@dataclass(frozen=True, slots=True)
class McpTool:
    """A server's tool, prompt, resource or instructions. Each is an entry under `tools`."""

    server: str
    name: str
    pin: str
    """Empty for resources that the server does not list."""
    kind: McpKind = "tool"
    text_pin: str = ""
    uris: UriTemplate | None = None

    @property
    def pins(self) -> str:
        """Changes whenever policy pins the entry anew."""
        return self.pin + self.text_pin

    @property
    def listed_by(self) -> str:
        is_template = self.uris and not self.uris.is_fixed
        return "resources/templates/list" if is_template else f"{self.kind}s/list"

    @property
    def is_open_ended(self) -> bool:
        """It stands for whatever resources the server has under its template."""
        return bool(self.uris and not (self.uris.is_fixed or self.pin))


def tool_for_model(model: spec.ModelSpec, place: Place) -> Placed[spec.ToolSpec]:
    rates = ("rate_limit", "total_rate_limit", "user_rate_limit")
    limits = (*rates, "max_concurrency", "circuit", "timeout_ms")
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
    name = SERVER_PREFIX + server.name
    if server.command is None:
        keys = {key: getattr(server, key) for key in _OF_HTTP}
        return _tool(name, place, endpoint=server.url or "http://localhost", **keys)
    given = server.sandbox.model_dump(exclude_unset=True)
    sandbox = spec.SandboxSpec.model_validate(_SERVER_SANDBOX | given)
    return _tool(name, place, command=server.command, sandbox=sandbox, input_schema={})


def _tool(name: str, place: Place, **keys: Any) -> Placed[spec.ToolSpec]:
    return Placed(spec.ToolSpec.model_construct(name=name, permission_level=1, **keys), place)
