"""Which tool a method and a path select, under /proxy/{service}."""

from __future__ import annotations

import re
from bisect import insort_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl

from maf_gateway.policy.compile.endpoints import Endpoint, with_arguments
from maf_gateway.policy.compile.path_templates import PathTemplate
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.diagnostics import Place

_MOST_SEGMENTS_EXPLAINED = 64
_ID = re.compile(r"(?i:(?:^|[_-])id)$|I[dD]$")

_Query = frozenset[tuple[str, str]]


class PathArguments(NamedTuple):
    values: Mapping[str, str]
    misplaced_slash: str | None = None
    """An argument that takes no slashes, if the path matches only with slashes in it."""


class _Route(NamedTuple):
    tool: str
    path: PathTemplate
    fields: Field
    query: _Query
    """What a request's query must hold. An empty value stands for any."""

    def takes(self, query: Collection[tuple[str, str]]) -> bool:
        return all(
            any(name == given and wanted in ("", value) for given, value in query)
            for name, wanted in self.query
        )


class Routes:
    def __init__(self) -> None:
        self._routes: defaultdict[tuple[str, str, int], list[_Route]] = defaultdict(list)
        self._wide: defaultdict[tuple[str, str], list[_Route]] = defaultdict(list)
        self._tools: dict[tuple[str, str, tuple[str, ...], _Query], str] = {}

    def add(self, tool: str, service: str, written: str | None, to: Endpoint, place: Place) -> None:
        """The endpoint's own path selects the tool, unless `route` gives another."""
        written_path, _, written_query = (written or "").partition("?")
        query = frozenset(parse_qsl(written_query, keep_blank_values=True))
        parts = to.path if written is None else with_arguments(written_path)
        if written is not None and (written[:1] != "/" or {*parts[1::2]} != {*to.path[1::2]}):
            (place / "route").error(
                "a route starts with /, and has the endpoint's path {arguments}"
            )
            return
        if any("%00" in text for text in parts[::2]):
            (place / "service").error("a proxied path cannot hold %00; set a route without it")
            return
        path = PathTemplate.of(parts, to.with_slashes)
        if (twin := self._tools.setdefault((service, to.method, path.shape, query), tool)) != tool:
            (place / "service").error(f"'{twin}' has this method and path too; set a route")
        route, length = _Route(tool, path, to.fields, query), len(path.shape)
        # The last of a list has the highest precedence. Of two that tie, the earlier one has.
        insort_left(self._routes[service, to.method, length], route, key=_precedence)
        if path.wide is not None:
            self._wide[service, to.method].append(route)

    def find(
        self,
        service: str,
        method: str,
        segments: Sequence[str],
        query: Collection[tuple[str, str]] = (),
    ) -> tuple[str, PathArguments] | None:
        """From the left, fixed text beats an argument, and more of it beats less."""
        wide: Sequence[_Route] = self._wide.get((service, method), ())
        for route in reversed(self._routes.get((service, method, len(segments)), ())):
            if (values := route.path.match(segments)) is not None and route.takes(query):
                if not wide:
                    return route.tool, PathArguments(values)
                wide = [route, *wide]
                break
        if found := _best(wide, segments, query):
            return found[0].tool, PathArguments(found[1])
        if len(segments) > _MOST_SEGMENTS_EXPLAINED or not all(segments):
            return None
        if found := _best(self._widened.get((service, method), ()), segments, query):
            route, values = found
            name = next(name for at, name in route.path.arguments() if at == route.path.wide)
            return route.tool, PathArguments(values, name)
        return None

    @cached_property
    def _widened(self) -> Mapping[tuple[str, str], Sequence[_Route]]:
        """Each route as if one of its arguments took slashes. Read once all routes are added."""
        continued = {
            (service, shape[:end])
            for service, _, shape, _ in self._tools
            for end in range(len(shape))
        }
        widened = defaultdict(list)
        for (service, method, _), routes in self._routes.items():
            for route in routes:
                is_parent = (service, route.path.shape) in continued
                for at, name in reversed(route.path.arguments()):
                    # What follows an id, or a resource with others below it, is an invented path.
                    takes_all = is_parent and not route.path.has_text_after(at)
                    if not (takes_all or _ID.search(name)) and route.fields[name].may_be_text:
                        wide = route._replace(path=replace(route.path, wide=at))
                        widened[service, method].append(wide)
        return widened


def _best(
    routes: Iterable[_Route], segments: Sequence[str], query: Collection[tuple[str, str]]
) -> tuple[_Route, dict[str, str]] | None:
    matches = [
        (route, values)
        for route in routes
        if (values := route.path.match(segments)) is not None and route.takes(query)
    ]

    def rank(route: _Route) -> tuple[list[tuple[bool, int]], int, int]:
        return route.path.fixed_text(len(segments)), len(route.path.shape), len(route.query)

    return max(matches, key=lambda match: rank(match[0]), default=None)


def _precedence(route: _Route) -> tuple[list[tuple[bool, int]], int]:
    return route.path.fixed_text(len(route.path.shape)), len(route.query)
