"""Where the parts of a result are in its one value.

The checks judge and mask a result as one JSON value, so that no part of it can bypass them. A
layout lets the scan pass over binary data, and lets the MCP endpoint take the value apart again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import msgspec

from maf_gateway.jsondata import Json

Path = tuple[str | int, ...]


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """One content block of an MCP result."""

    path: Path
    is_block: bool = False
    """The value has the whole block, and not just its text."""
    spelling: str | None = None
    """A JSON text as its server spaced it. It is not masked."""
    annotations: dict[str, Json] | None = None


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    binary: tuple[Path, ...] = ()
    """Where the value has base64."""
    parts: tuple[Part, ...] = ()
    structured: Path | None = None
    """Where it has an MCP result's structured content."""
    added: str | None = None
    """The member that was added to the structured content, for the blocks that came beside it."""

    def without_added(self, value: Json) -> Json:
        if self.added is None:
            return value
        return {name: member for name, member in value.items() if name != self.added}


def value_at(value: Json, path: Path) -> Json:
    for step in path:
        value = value[step]
    return value


def replaced(value: Json, new: Mapping[Path, Json]) -> Json:
    """Copies the containers on each path once, and leaves `value` as it is."""
    if () in new:
        return new[()]
    inner: dict[str | int, dict[Path, Json]] = {}
    for path, member in new.items():
        inner.setdefault(path[0], {})[path[1:]] = member
    copy = value.copy() if inner else value
    for step, rest in inner.items():
        copy[step] = replaced(value[step], rest)
    return copy


def paths_of(value: Json, texts: Collection[str], path: Path = ()) -> Iterator[Path]:
    if isinstance(value, str):
        if value in texts:
            yield path
    elif texts and isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_of(member, texts, (*path, step))
