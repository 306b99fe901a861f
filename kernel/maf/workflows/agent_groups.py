"""Applies the `agent_groups:` section to the kernel's keys, as the gateway does to its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from typing import Any

from maf.contracts import Json
from maf.errors import ConfigError
from maf.yaml_files import Entry

GROUP = "group:"
GROUP_KEYS = {"agents", "defines", "except"}

_NOT_SHARED = {"name", "description"}
_ADDED_TOGETHER = {"tools", "delegates"}


def listed(value: Json) -> list[str]:
    """With a space after its colon, YAML reads `group: name` as a mapping."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [
        f"{GROUP}{item['group']}" if isinstance(item, dict) and "group" in item else str(item)
        for item in items
    ]


class Groups:
    def __init__(self, groups: Sequence[Entry], agents: Sequence[Entry]) -> None:
        """The value of each entry is a mapping with a name."""
        self._groups: dict[str, Entry] = {}
        self.agents = list(agents)
        for group in groups:
            if self._groups.setdefault(name := str(group.value["name"]), group) is not group:
                raise ConfigError(f"{group.location}: '{name}' is defined twice; rename one")
            for agent in listed(group.value.get("defines")):
                self.agents.append(Entry("agents", {"name": agent, "groups": name}, group.location))
        self._names = dict.fromkeys(str(agent.value["name"]) for agent in self.agents)
        self._members: dict[str, dict[str, None]] = {name: {} for name in self._groups}
        for _, config, location in self.agents:
            for name in listed(config.get("groups")):
                self._require(name, location)
                self._members[name][str(config["name"])] = None
        self._inner: dict[str, set[str]] = {}
        for name in self._inner_first():
            self._resolve(name)

    def select(self, entry: str, location: str) -> Collection[str]:
        """The agents that a name, a pattern or a group stands for."""
        if entry.startswith(GROUP):
            self._require(name := entry.removeprefix(GROUP), location)
            return self._members[name]
        if "*" not in entry and entry in self._names:
            return [entry]
        if not (found := [name for name in self._names if fnmatchcase(name, entry)]):
            raise ConfigError(f"{location}: '{entry}' matches no agent; correct it, or remove it")
        return found

    def inherited(self, agent: Entry, keys: Collection[str]) -> dict[str, Any]:
        """The agent's own value wins, and then that of a group over those that contain it."""
        name, merged = str(agent.value["name"]), dict(agent.value)
        groups = {g: entry.value for g, entry in self._groups.items() if name in self._members[g]}
        for key in {key for config in groups.values() for key in config if key in keys}:
            given = {group: config[key] for group, config in groups.items() if key in config}
            if key in _ADDED_TOGETHER:
                merged[key] = [e for one in (merged.get(key), *given.values()) for e in listed(one)]
            elif key not in merged and key not in _NOT_SHARED:
                first, *others = (g for g in given if self._inner[g].isdisjoint(given))
                for other in (g for g in others if given[g] != given[first]):
                    raise ConfigError(
                        f"{self._groups[other].location}: '{name}' gets a different '{key}' from "
                        f"the group '{other}' than from '{first}' at "
                        f"{self._groups[first].location}; make them agree, or set it on the agent"
                    )
                merged[key] = given[first]
        return merged

    def _resolve(self, name: str) -> None:
        _, config, location = self._groups[name]
        members = self._members[name]
        for entry in listed(config.get("agents")):
            members |= dict.fromkeys(self.select(entry, location))
        for entry in listed(config.get("except")):
            for agent in self.select(entry, location):
                members.pop(agent, None)
        direct = set(self._references(name, "agents"))
        self._inner[name] = direct.union(*(self._inner[other] for other in direct))

    def _references(self, name: str, *keys: str) -> Iterator[str]:
        _, config, location = self._groups[name]
        for entry in (entry for key in keys for entry in listed(config.get(key))):
            if entry.startswith(GROUP):
                self._require(other := entry.removeprefix(GROUP), location)
                yield other

    def _inner_first(self) -> list[str]:
        graph = {name: list(self._references(name, "agents", "except")) for name in self._groups}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise ConfigError(
                f"{self._groups[cycle[0]].location}: groups form a cycle: {' -> '.join(cycle)}"
            ) from None

    def _require(self, name: str, location: str) -> None:
        if name not in self._groups:
            choices = ", ".join(self._groups) or "none is defined"
            raise ConfigError(f"{location}: no agent group is called '{name}' ({choices})")
