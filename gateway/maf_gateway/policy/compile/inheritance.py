"""Gives each agent the settings of its groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from maf_gateway.policy.compile.groups import AgentGroups, groups_in, inner_first
from maf_gateway.policy.compile.names import Names
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec

_SHARED = spec.AgentSettings.model_fields.keys() - {"name", "description"}

_Key = tuple[str, ...]


class Listed(NamedTuple):
    """An entry in one of an agent's lists."""

    entry: str
    place: Place
    group: str | None
    """The group of agents whose list it is in."""


class _Layer(NamedTuple):
    """What an agent's own entry sets, or one of its groups."""

    group: str | None
    place: Place
    values: dict[_Key, Any]
    lists: dict[str, list[Listed]]


@dataclass(frozen=True, slots=True)
class MergedAgent:
    spec: spec.AgentSpec
    place: Place
    lists: Mapping[str, Sequence[Listed]]
    _given_by: Mapping[_Key, _Layer]

    def listed(self, key: str) -> Sequence[Listed]:
        return self.lists.get(key, ())

    def at(self, *steps: str | int) -> Place:
        """The line that sets a key, in the agent's entry or in a group's."""
        for key, layer in self._given_by.items():
            if steps and key[: len(steps)] == steps:
                return layer.place.within(steps)
        if len(steps) == 1 and (entries := self.listed(str(steps[0]))) and entries[0].group:
            return entries[0].place
        return self.place.within(steps)


def merge_agents(
    agents: Mapping[str, Placed[spec.AgentEntry]], groups: AgentGroups, names: Names
) -> dict[str, MergedAgent]:
    inner: dict[str | None, set[str]] = {}
    for name in inner_first(groups):
        direct = groups_in(groups[name].spec.agents)
        inner[name] = set(direct).union(*(inner.get(other, ()) for other in direct))
    layers = {name: [_layer(None, *entry)] for name, entry in agents.items()}
    for name, entry in groups.items():
        layer = _layer(name, *entry)
        for member in names.groups[name]:
            layers[member].append(layer)
    conflicts: set[object] = set()
    return {
        name: _merged(agent, layers[name], dict(_winners(name, layers[name], inner, conflicts)))
        for name, (agent, _) in agents.items()
    }


def _layer(group: str | None, written: spec.AgentSettings, place: Place) -> _Layer:
    layer = _Layer(group, place, {}, {})
    for key in sorted(written.model_fields_set & _SHARED):
        value = getattr(written, key)
        if isinstance(value, list):
            at = place / key
            layer.lists[key] = [Listed(one, at / index, group) for index, one in enumerate(value)]
        elif isinstance(value, spec.Spec):
            layer.values.update({(key, k): getattr(value, k) for k in value.model_fields_set})
        elif value is not None or key != "level":
            layer.values[key,] = value
    return layer


def _winners(
    agent: str, layers: list[_Layer], inner: Mapping[str | None, set[str]], reported: set[object]
) -> Iterator[tuple[_Key, _Layer]]:
    """The agent's own value wins, and then that of a group over those that contain it."""
    own, *groups = layers
    yield from ((key, own) for key in own.values)
    for key in sorted({key for group in groups for key in group.values} - own.values.keys()):
        setting = [group for group in groups if key in group.values]
        names = {group.group for group in setting}
        # Only a cycle, which is reported elsewhere, leaves no innermost group.
        first, *others = [g for g in setting if names.isdisjoint(inner[g.group])] or setting[:1]
        for other in others:
            conflict = (key, first.group, other.group)
            if other.values[key] != first.values[key] and conflict not in reported:
                reported.add(conflict)
                other.place.within(key).error(
                    f"'{agent}' gets a different '{'.'.join(key)}' from the group '{other.group}' "
                    f"than from '{first.group}' at {first.place.within(key)}; make them agree, "
                    "or set it on the agent"
                )
        yield key, first


def _merged(
    written: spec.AgentEntry, layers: list[_Layer], given_by: dict[_Key, _Layer]
) -> MergedAgent:
    place, lists = layers[0].place, dict[str, list[Listed]]()
    for layer in layers:
        for name, entries in layer.lists.items():
            lists.setdefault(name, []).extend(entries)
    values = {name: getattr(written, name) for name in written.model_fields_set - {"level"}}
    values |= {name: list(dict.fromkeys(one.entry for one in lists[name])) for name in lists}
    for key, layer in given_by.items():
        name, value = key[0], layer.values[key]
        if len(key) > 1:
            value = values.get(name, getattr(written, name)).model_copy(update={key[1]: value})
        values[name] = value
    if "level" not in values and not any(layer.place.has_errors() for layer in layers):
        place.error(f"'level' is required; add it to '{written.name}', or to one of its groups")
    # The highest level causes no second error, and a policy with an error never runs.
    values.setdefault("level", 5)
    return MergedAgent(spec.AgentSpec.model_construct(**values), place, lists, given_by)
