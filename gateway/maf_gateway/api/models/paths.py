"""Finds the fields of a request that lie at known paths, in one walk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from maf_gateway.jsondata import Json

Path = tuple[str | int, ...]

_ITEM = "[]"


class Paths:
    def __init__(self, by_role: Mapping[str, Sequence[str]]) -> None:
        """A path is written as in `pii_fields`, such as `messages[].name`."""
        self._root: dict[str, Json] = {}
        for role, paths in by_role.items():
            for path in paths:
                node = self._root
                *steps, last = path.replace(_ITEM, f".{_ITEM}").split(".")
                for step in steps:
                    node = node.setdefault(step, {})
                node[last] = role

    def strings_in(self, value: Json) -> Iterator[tuple[str, Path, dict[str, Json]]]:
        """Yields the role, the path and the parent of each string that is there."""
        return _walk(value, self._root, ())


def _walk(value: Json, node: Json, path: Path) -> Iterator[tuple[str, Path, dict[str, Json]]]:
    if isinstance(value, list) and _ITEM in node:
        for index, item in enumerate(value):
            yield from _walk(item, node[_ITEM], (*path, index))
    elif isinstance(value, dict):
        for key in node.keys() & value.keys():
            if not isinstance(inner := node[key], str):
                yield from _walk(value[key], inner, (*path, key))
            elif isinstance(value[key], str):
                yield inner, (*path, key), value


def parent_at(value: Json, path: Path) -> Json:
    for step in path[:-1]:
        value = value[step]
    return value
