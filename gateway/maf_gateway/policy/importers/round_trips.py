"""Writes `restore` for the imported tools that plainly save what another one reads."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from maf_gateway.policy.compile.restore import Restore

Entry = dict[str, Any]

_READS = {"get", "read", "fetch", "load", "open", "retrieve", "show", "view"}
_WRITES = {"edit", "modify", "patch", "put", "replace", "save", "set", "update", "write"}
_FILLERS = {"by", "content", "contents", "create", "id", "or", "text"}
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_FRAGMENT = re.compile(r"(?:old|new)_?(?:text|str|string)", re.IGNORECASE)


def as_written(restore: Restore) -> Entry | None:
    """What the loader inferred, as a policy would say it, so that a reviewer sees it."""
    source, *others = restore.sources
    if others or source.read_names != source.write_names:
        return None
    return {"from": source.read_tool, "same": list(source.read_names)}


def add_by_names(tools: Sequence[Entry]) -> None:
    """Pairs MCP tools such as `read_text_file` and `write_file`, which take the same `path`."""
    reads: dict[frozenset[str], list[Entry]] = {}
    for tool in tools:
        if noun := _noun(tool, _READS):
            reads.setdefault(noun, []).append(tool)
    for tool in tools:
        if tool["permission_level"] != 4:
            continue
        takes = _properties(tool["input_schema"])
        found: dict[tuple[str, ...], list[str]] = {}
        for read in reads.get(_noun(tool, _WRITES), ()):
            required = read["input_schema"].get("required") or ()
            if required and all(name in takes for name in required):
                same = tuple(name for name in _properties(read["input_schema"]) if name in takes)
                found.setdefault(same, []).append(read["name"])
        if len(found) == 1:
            [(same, names)] = found.items()
            tool["restore"] = {"from": names if names[1:] else names[0], "same": list(same)}
            if into := _fragments(takes):
                tool["restore"]["into"] = into


def _noun(tool: Entry, verbs: set[str]) -> frozenset[str]:
    words = {word.lower() for word in _WORD.findall(tool["mcp"]["tool"])}
    return frozenset(words - verbs - _FILLERS if words & verbs else ())


def _properties(schema: object) -> Mapping[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _fragments(takes: Mapping[str, Any]) -> list[str]:
    """The arguments of a tool that replaces one piece of a text with another."""
    paths = list(filter(_FRAGMENT.fullmatch, takes))
    for name, schema in takes.items():
        items = schema.get("items") if isinstance(schema, dict) and name.isidentifier() else None
        paths += [f"{name}[].{key}" for key in _properties(items) if _FRAGMENT.fullmatch(key)]
    return paths
