"""A path's ?query or #fragment, with which vendors give one URL several operations."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from urllib.parse import quote, unquote

from maf_gateway.policy.importers.openapi.document import Document, Unsupported
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.wire import checked_name

_ARGUMENT = re.compile(r"\{([^{}]+)\}")
_LONGEST_SUFFIX = 2000


def fixed_query(operation: Operation) -> list[str]:
    """Each `name` or `name=value` that every request carries, encoded."""
    return [
        quote(pair, safe="%:@/,;=+")
        for pair in _pairs(operation)
        if not _ARGUMENT.fullmatch(pair.partition("=")[2]) and checked_name(pair)
    ]


def distinct_route(operation: Operation, required_query: Collection[str]) -> str:
    """What follows the path in a route that tells it from other operations of that path."""
    mark, text = operation.suffix[:1], operation.suffix[1:]
    if mark == "?" and "#" not in text and (pairs := fixed_query(operation)):
        return "?" + "&".join(pairs)
    # In AWS's documents, a fragment names the query parameters that select the operation.
    if mark == "#" and all(pair.partition("=")[0] in required_query for pair in text.split("&")):
        return "?" + quote(text, safe="=&")
    return quote(operation.suffix, safe="=&")


def with_query_parameters(document: Document, operation: Operation) -> Operation:
    """Declares each `?name={value}` of the path as the query parameter that it is."""
    templated = {
        unquote(pair.partition("=")[0]): found[1]
        for pair in _pairs(operation)
        if (found := _ARGUMENT.fullmatch(pair.partition("=")[2]))
    }
    if not templated:
        return operation
    listed = [
        document.resolved(entry, "a parameter")
        for owner in (operation.path_item, operation.written)
        for entry in document.sequence(owner.get("parameters"), "'parameters'")
    ]
    declared = {(str(p.get("in")), str(p.get("name"))): p for p in listed}
    added = [
        declared.get(("path", value), {})
        | {"name": name, "in": "query", "required": True, "style": "form", "explode": False}
        for name, value in templated.items()
        if ("query", name) not in declared
    ]
    return replace(operation, written=operation.written | {"parameters": [*listed, *added]})


def _pairs(operation: Operation) -> list[str]:
    if len(operation.suffix) > _LONGEST_SUFFIX:
        raise Unsupported(f"its path is over {_LONGEST_SUFFIX} characters long")
    if not operation.suffix.startswith("?"):
        return []
    return [pair for pair in operation.suffix[1:].partition("#")[0].split("&") if pair]
