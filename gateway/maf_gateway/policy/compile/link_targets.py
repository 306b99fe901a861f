"""Which tools a URL on a tool's server stands for, and where it is under /proxy."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from maf_gateway.policy.compile.endpoints import Endpoint, with_arguments
from maf_gateway.policy.compile.routes import Routes
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import ToolSpec

# A client resolves these before it sends a URL, which could then leave /proxy/SERVICE.
_LEAVES_ITS_BASE = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])|^/[/\\]")


class Target(NamedTuple):
    spec: ToolSpec
    endpoint: Endpoint
    values: Mapping[str, str]
    """The text of each argument in the path."""

    def proxy_url(self, url: str) -> str | None:
        """`url` is a path on the tool's server, with any query and fragment."""
        if self.spec.service is None:
            return None
        _, _, path, query, fragment = urlsplit(url)
        # A route's own query selects it among others with its path.
        fixed = (self.spec.route or "").partition("?")[2].split("&")
        lacking = [pair for pair in fixed if pair not in query.split("&")]
        query = "&".join(filter(None, (*lacking, query)))
        base = _base(self.spec, self.endpoint)
        if base is None or not path.startswith(base):
            parts = list(_route(self.spec, self.endpoint))
            parts[1::2] = [quote(self.values[name], safe="") for name in parts[1::2]]
            base, path = "", "".join(parts)
        return urlunsplit(
            ("", "", f"/proxy/{self.spec.service}{path[len(base) :]}", query, fragment)
        )


class _Server:
    def __init__(self, tools: Iterable[tuple[ToolSpec, Endpoint]]) -> None:
        self.routes = Routes()
        self.twins: dict[str, list[tuple[ToolSpec, Endpoint]]] = {}
        """Tools with one method and path, under the name of the first."""
        self.services: dict[str, str] = {}
        first: dict[tuple[str, tuple[str, ...]], str] = {}
        for spec, endpoint in tools:
            name = first.setdefault((endpoint.method, endpoint.path[::2]), spec.name)
            if name == spec.name:
                self.routes.add(name, "", None, endpoint, Place(Path(), 0, None, []))
            self.twins.setdefault(name, []).append((spec, endpoint))
            if spec.service and (base := _base(spec, endpoint)) is not None:
                self.services.setdefault(base, spec.service)


class LinkTargets:
    """A server's tools are indexed when the first link leads there."""

    def __init__(self, tools: Iterable[tuple[ToolSpec, Endpoint]]) -> None:
        self._tools: defaultdict[str, list[tuple[ToolSpec, Endpoint]]] = defaultdict(list)
        self._servers: dict[str, _Server] = {}
        for spec, endpoint in tools:
            self._tools[endpoint.origin].append((spec, endpoint))

    def tools_at(self, origin: str, method: str, path: str) -> list[Target]:
        if not (server := self._server(origin, path)):
            return []
        segments = [unquote(segment) for segment in path.split("/")[1:]]
        if not (found := server.routes.find("", method, segments)) or found[1].misplaced_slash:
            return []
        twins = server.twins[found[0]]
        texts = [found[1].values[name] for name in twins[0][1].path[1::2]]
        return [
            Target(spec, endpoint, dict(zip(endpoint.path[1::2], texts, strict=True)))
            for spec, endpoint in twins
        ]

    def under_a_base(self, origin: str, path: str) -> str | None:
        """The path under /proxy of a URL that is under a service's base URL."""
        services = server.services if (server := self._server(origin, path)) else {}
        bases = (base for base in services if f"{path}/".startswith(f"{base}/"))
        if (base := max(bases, key=len, default=None)) is None:
            return None
        return f"/proxy/{services[base]}{path[len(base) :]}"

    def _server(self, origin: str, path: str) -> _Server | None:
        if origin not in self._tools or _LEAVES_ITS_BASE.search(unquote(path)):
            return None
        if origin not in self._servers:
            self._servers[origin] = _Server(self._tools[origin])
        return self._servers[origin]


def _route(spec: ToolSpec, endpoint: Endpoint) -> tuple[str, ...]:
    return endpoint.path if spec.route is None else with_arguments(spec.route.partition("?")[0])


def _base(spec: ToolSpec, endpoint: Endpoint) -> str | None:
    """What the endpoint's path has before the route, if it ends with the route."""
    (start, *rest), route = endpoint.path, _route(spec, endpoint)
    is_suffix = start.endswith(route[0]) and tuple(rest) == route[1:]
    return start.removesuffix(route[0]) if is_suffix else None
