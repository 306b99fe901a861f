"""Which tool a method and a path select, under /proxy/{service}."""

from __future__ import annotations

import re
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import re2

from maf_gateway.policy.compile.endpoints import Endpoint, with_arguments
from maf_gateway.policy.diagnostics import Place

_ARGUMENT = "\0"


@dataclass(frozen=True, slots=True)
class _Route:
    tool: str
    shape: tuple[str, ...]
    """Each segment, with a NUL for each argument."""
    patterns: tuple[Any, ...]
    names: tuple[str, ...]

    def match(self, segments: Sequence[str]) -> dict[str, str] | None:
        values: list[str] = []
        for shape, pattern, segment in zip(self.shape, self.patterns, segments, strict=True):
            if shape == _ARGUMENT and segment:
                values.append(segment)
            elif pattern and (found := pattern.fullmatch(segment)):
                values += found.groups()
            elif _ARGUMENT in shape or shape != segment:
                return None
        named = dict(zip(self.names, values, strict=True))
        return named if [named[name] for name in self.names] == values else None


class Routes:
    def __init__(self) -> None:
        self._routes: defaultdict[tuple[str, str, int], list[_Route]] = defaultdict(list)
        self._tools: dict[tuple[str, str, tuple[str, ...]], str] = {}

    def add(self, tool: str, service: str, written: str | None, to: Endpoint, place: Place) -> None:
        """The endpoint's own path selects the tool, unless `route` gives another."""
        parts = to.path if written is None else with_arguments(written)
        if written is not None and (written[:1] != "/" or {*parts[1::2]} != {*to.path[1::2]}):
            (place / "route").error(
                "a route starts with /, and has the endpoint's path {arguments}"
            )
            return
        if any("%00" in text for text in parts[::2]):
            (place / "service").error("a proxied path cannot hold %00; set a route without it")
            return
        shape = tuple(map(unquote, (_ARGUMENT.join(parts[::2]) or "/").split("/")[1:]))
        if (twin := self._tools.setdefault((service, to.method, shape), tool)) != tool:
            (place / "service").error(f"'{twin}' has this method and path too; set a route")
        route = _Route(tool, shape, tuple(_patterns(shape)), parts[1::2])
        insort(self._routes[service, to.method, len(shape)], route, key=_precedence)

    def find(
        self, service: str, method: str, segments: Sequence[str]
    ) -> tuple[str, Mapping[str, str]] | None:
        for route in self._routes.get((service, method, len(segments)), ()):
            if (arguments := route.match(segments)) is not None:
                return route.tool, arguments
        return None


def _precedence(route: _Route) -> list[tuple[bool, int]]:
    """From the left, fixed text beats an argument, and more of it beats less."""
    return [(_ARGUMENT in segment, -len(segment)) for segment in route.shape]


def _patterns(shape: tuple[str, ...]) -> Iterator[Any]:
    for segment in shape:
        mixed = _ARGUMENT in segment and segment != _ARGUMENT
        pieces = map(re.escape, segment.split(_ARGUMENT))
        yield re2.compile("(?s)" + "(.+)".join(pieces)) if mixed else None
