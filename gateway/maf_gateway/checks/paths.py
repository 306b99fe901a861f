"""Keeps a call on its own tool's path."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import invalid_arguments
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.upstreams.request import path_of


async def own_path(call: Call, env: Environment) -> None:
    """No slash in a path argument takes the call to the path of another tool."""
    if not isinstance(endpoint := call.tool.runs, Endpoint):
        return
    for name in endpoint.path[1::2]:
        if name in endpoint.with_slashes or "/" in str(call.arguments.get(name)):
            path = path_of(endpoint, call.arguments)
            if call.policy.upstream_paths.is_of_another(endpoint, name, path):
                breach = {"field": name, "message": "with it, the path is that of another tool"}
                raise invalid_arguments([breach], (*call.tool.at, "endpoint"))
