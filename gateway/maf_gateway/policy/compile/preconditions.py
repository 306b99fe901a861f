"""A conditional request's headers (RFC 9110, section 13) are arguments of every HTTP tool.

They are added to the compiled endpoint alone, so a tool's definition does not change with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.schemas import PRECONDITIONS
from maf_gateway.policy.schema.spec import Location, ToolSpec

_BY_LOWER_CASE = {name.lower(): name for name in PRECONDITIONS}


def undeclared(tool: ToolSpec, endpoint: Endpoint) -> frozenset[str]:
    """Those that the tool's entry neither sets nor has an argument for."""
    taken = {*arguments_for(endpoint.placements), *endpoint.placements, *endpoint.fields.declared}
    taken.update(_BY_LOWER_CASE.get(name.lower(), name) for name in tool.headers)
    return frozenset(PRECONDITIONS).difference(taken)


def placed(endpoint: Endpoint, names: Iterable[str]) -> Endpoint:
    added: dict[str, tuple[Location, str]] = {name: ("header", name) for name in sorted(names)}
    return replace(endpoint, placements={**endpoint.placements, **added})


def arguments_for(placements: Mapping[str, tuple[Location, str]]) -> dict[str, str]:
    """The argument that is sent as each of these headers."""
    return {
        _BY_LOWER_CASE[header.lower()]: name
        for name, (location, header) in placements.items()
        if location == "header" and header.lower() in _BY_LOWER_CASE
    }
