"""Tells when a slash in an argument would take a call to the path of another tool."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from operator import le
from urllib.parse import unquote

from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.path_templates import PathTemplate


class UpstreamPaths:
    """Many servers ignore letter case and a final slash, and decode %2F before they route."""

    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._templates: defaultdict[tuple[str, str], set[PathTemplate]] = defaultdict(set)
        for endpoint in endpoints:
            self._templates[endpoint.origin, endpoint.method].add(_template(endpoint))

    def is_of_another(self, endpoint: Endpoint, name: str, path: str) -> bool:
        """`path` is the endpoint's own as it is sent, with a slash in the argument `name`."""
        segments = unquote(path).lower().removesuffix("/").split("/")[1:]
        own, length = _template(endpoint, name), len(segments)
        ours = own.fixed_text(length)
        for other in self._templates[endpoint.origin, endpoint.method]:
            if other.shape == own.shape or other.match(segments) is None:
                continue
            # A server gives a path to the template that fixes more of it.
            theirs = other.fixed_text(length)
            if not all(map(le, theirs, ours)):
                return True
            if (
                theirs == ours
                and name in endpoint.with_slashes
                and len(other.shape) > len(own.shape)
            ):
                return True
        return False


def _template(endpoint: Endpoint, wide: str | None = None) -> PathTemplate:
    parts = list(endpoint.path)
    parts[::2] = [text.lower() for text in parts[::2]]
    parts[-1] = parts[-1].removesuffix("/")
    return PathTemplate.of(parts, [wide] if wide else endpoint.with_slashes)
