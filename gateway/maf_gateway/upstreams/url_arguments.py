"""Reads a tool's arguments from a URL: a proxied request's, or that of a link in a reply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from maf_gateway import forms
from maf_gateway.errors import invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.text_types import typed
from maf_gateway.policy.model import Tool
from maf_gateway.policy.schema.spec import Location
from maf_gateway.upstreams import nested_fields


class UrlArguments:
    def __init__(self, tool: Tool, endpoint: Endpoint) -> None:
        self._tool = tool
        self._endpoint = endpoint
        self._names = {place: name for name, place in endpoint.placements.items()}
        self.values: dict[str, Json] = {}
        self.nested: list[str] = []
        self.unindexed: list[str] = []
        self.has_form = False
        """The query held fields of the tool's form, which go on in the body."""

    def typed(self, name: str, texts: Sequence[str]) -> Json:
        return typed(self._endpoint.fields[name], texts, self._endpoint.separators.get(name))

    def add_url(self, in_path: Mapping[str, str], query: str) -> None:
        """Raises UnicodeError unless the query is UTF-8."""
        for name, text in in_path.items():
            self.values[name] = self.typed(name, [text])
        self._add_query(forms.decode(query))

    def _add_query(self, query: Mapping[str, list[str]]) -> None:
        templated = dict(self._templated_query())
        for key in templated.keys() & query.keys():
            self._add(templated[key], self.typed(templated[key], query[key]))
        # Policy sets the others that it reserves, such as a key that the client still sends.
        free = {key: v for key, v in query.items() if key not in self._endpoint.reserved_query}
        of_form = {key: free.pop(key) for key in list(free) if self._is_of_form(key)}
        self.has_form = bool(of_form)
        for key, value in self._read_fields("query", free).items():
            self._add(self._name("query", key), value)
        for key, value in self._read_fields("body", of_form).items():
            self._add(self._name("body", key), value)

    def _is_of_form(self, key: str) -> bool:
        """Clients such as Stripe's put a DELETE's form in the query."""
        if (self._endpoint.method, self._endpoint.encoding) != ("DELETE", "form"):
            return False
        keys = () if self._endpoint.whole_body else (key, key.partition("[")[0])
        places = {place for place in ("query", "body") for k in keys if (place, k) in self._names}
        return places == {"body"}

    def _read_fields(self, location: Location, given: Mapping[str, list[str]]) -> dict[str, Json]:
        """The typed value of each name. Fields with brackets become one value of the outer name."""
        endpoint = self._endpoint
        whole = endpoint.whole_body if location == "body" else None
        groups: dict[str, list[tuple[str, list[str]]]] = {}
        for key, texts in given.items():
            outer = key.partition("[")[0]
            if outer == key or not self._may_nest(location, key, outer, whole):
                outer = key
            groups.setdefault(outer, []).append((key[len(outer) :], texts))

        values = {}
        for key, group in groups.items():
            name = whole or self._names.get((location, key), key)
            field = endpoint.fields[name][key] if whole else endpoint.fields[name]
            if name not in endpoint.nested and not any(brackets for brackets, _ in group):
                values[key] = typed(field, group[0][1], endpoint.separators.get(name))
                continue
            values[key] = nested_fields.gathered(key, field, group)
            if name not in endpoint.nested and name not in endpoint.separators:
                self.nested.append(name)
            if any(brackets.endswith("[]") for brackets, _ in group):
                self.unindexed.append(name)
        return values

    def _may_nest(self, location: Location, key: str, outer: str, whole: str | None) -> bool:
        """A name that policy declares with its brackets is an argument by itself."""
        fields = self._endpoint.fields
        if whole:
            return whole in self._endpoint.nested
        if (location, key) in self._names or key in fields.declared:
            return False
        name = self._names.get((location, outer), outer)
        is_container = fields[name].may_be_object or "array" in fields[name].types
        return name in self._endpoint.nested or (name in fields.declared and is_container)

    def _name(self, location: Location, key: str) -> str:
        if name := self._names.get((location, key)):
            return name
        proper, wire_name = self._endpoint.placements.get(key) or (
            self._endpoint.default_location,
            key,
        )
        if (proper, wire_name) != (location, key):
            raise invalid_argument(key, f"policy takes it as '{wire_name}' in the {proper}")
        return key

    def _add(self, name: str, value: Json) -> None:
        if self.values.setdefault(name, value) != value:
            raise invalid_argument(name, "it is given twice")

    def _templated_query(self) -> Iterator[tuple[str, str]]:
        """Each `key={argument}` in the endpoint's own query."""
        parts = self._endpoint.own_query
        for before, name in zip(parts[::2], parts[1::2], strict=False):
            key, _, rest = before.rpartition("&")[2].partition("=")
            if not rest:
                yield key, name
