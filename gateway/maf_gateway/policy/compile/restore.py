"""Compiles `restore`: which reads a tool saves, and which arguments name their resource."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.schema.spec import RestoreSpec, ToolSpec


class Source(NamedTuple):
    """A read that a tool saves, when the arguments of each pair are equal."""

    read_tool: str
    write_tool: str
    read_names: tuple[str, ...]
    write_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Restore:
    sources: tuple[Source, ...]
    into: tuple[tuple[str, ...], ...] = ()
    is_inferred: bool = False


class _Tool(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def spec(self) -> ToolSpec: ...
    @property
    def runs(self) -> object: ...
    @property
    def input_schema(self) -> Schema | None: ...


def compile_restores(
    tools: Mapping[str, _Tool], places: Mapping[str, Place]
) -> Iterator[tuple[str, Restore]]:
    reads: dict[object, list[_Tool]] = {}
    for tool in tools.values():
        if tool.spec.method == "get" and isinstance(tool.runs, Endpoint):
            reads.setdefault(_url(tool, tool.runs), []).append(tool)
    for name, tool in tools.items():
        if written := tool.spec.restore:
            if written.from_:
                yield name, _written(tool, written, tools, places[name] / "restore")
        elif tool.spec.method in ("put", "patch") and isinstance(tool.runs, Endpoint):
            found = (_inferred(read, tool) for read in reads.get(_url(tool, tool.runs), ()))
            if sources := tuple(filter(None, found)):
                yield name, Restore(sources, is_inferred=True)


def declared_arguments(schema: Schema | None) -> list[str]:
    declared = schema.document.get("properties") if schema else None
    return list(declared) if isinstance(declared, dict) else []


def _written(
    tool: _Tool, written: RestoreSpec, tools: Mapping[str, _Tool], place: Place
) -> Restore:
    same = tuple(written.same or ())
    if written.same is None:
        place.error("add 'same': the arguments that name the resource, or [] if there is just one")
    for read in written.from_:
        if read not in tools:
            (place / "from").error(unknown("tool", read, tools))
        elif read == tool.name or tools[read].spec.steps:
            (place / "from").error("name another tool, which reads the data, and is not a skill")
    for other in (tool, *(tools[read] for read in written.from_ if read in tools)):
        for name in same:
            if other.input_schema and (reason := other.input_schema.misspelling([name])):
                (place / "same").error(f"in '{other.name}': {reason}")
    into = tuple(tuple(path.replace("[]", "").split(".")) for path in written.into)
    for path in into:
        if tool.input_schema and (reason := tool.input_schema.misspelling(list(path))):
            (place / "into").error(reason)
        elif path[0] in same:
            (place / "into").error(f"'{path[0]}' names the resource, so it cannot hold its text")
    return Restore(tuple(Source(read, tool.name, same, same) for read in written.from_), into)


def _url(tool: _Tool, runs: Endpoint) -> object:
    """Equal for two tools whose URLs differ in nothing but the names of their arguments."""
    return runs.origin, runs.path[::2], runs.own_query[::2], tuple(sorted(tool.spec.query.items()))


def _inferred(read: _Tool, write: _Tool) -> Source | None:
    assert isinstance(read.runs, Endpoint)
    assert isinstance(write.runs, Endpoint)
    in_url = read.runs.path[1::2] + read.runs.own_query[1::2]
    others = [name for name in declared_arguments(read.input_schema) if name not in in_url]
    # Any argument that both take may select the resource, as `path` does in /file?path=a.
    takes = declared_arguments(write.input_schema)
    shared = tuple(name for name in others if name in takes or not in_url)
    required = read.input_schema.document.get("required", ()) if read.input_schema else ()
    if any(name in required and name not in shared for name in others):
        return None
    own = write.runs.path[1::2] + write.runs.own_query[1::2]
    return Source(read.name, write.name, in_url + shared, own + shared)
