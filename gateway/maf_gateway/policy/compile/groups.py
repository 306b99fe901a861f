"""Compiles `tool_groups` and `agent_groups`: who is in each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from maf_gateway.policy.compile.names import Names
from maf_gateway.policy.diagnostics import unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec
from maf_gateway.policy.schema.coercion import GROUP

ToolGroups = Mapping[str, Placed[spec.ToolGroupSpec]]
AgentGroups = Mapping[str, Placed[spec.AgentGroupSpec]]


def tool_names(effects: Mapping[str, spec.Effect], groups: ToolGroups) -> Names:
    members: dict[str, Collection[str]] = dict.fromkeys(groups, ())
    names = Names("tool", dict.fromkeys(effects), members)
    for name in inner_first(groups):
        group, place = groups[name]
        listed = names.expand(group.tools, place / "tools")
        left_out = set(names.expand(group.except_, place / "except"))
        members[name] = dict.fromkeys(
            tool
            for tool in listed
            if tool not in left_out and (group.effect is None or effects[tool] in group.effect)
        )
        if listed and not members[name]:
            place.error(f"'except' or 'effect' leaves no tool in the group '{name}'")
        elif not (group.tools or place.has_errors()):
            place.error(f"the group '{name}' lists no 'tools'; add some, or remove the group")
    return names


def agent_names(agents: Mapping[str, Placed[spec.AgentEntry]], groups: AgentGroups) -> Names:
    members: dict[str, Collection[str]] = dict.fromkeys(groups, ())
    names = Names("agent", dict.fromkeys(agents), members)
    joined: dict[str, list[str]] = {name: [] for name in groups}
    for agent, place in agents.values():
        for index, name in enumerate(agent.groups):
            if name in groups:
                joined[name].append(agent.name)
            else:
                (place / "groups" / index).error(unknown("agent group", name, groups))
    for name in inner_first(groups):
        group, place = groups[name]
        listed = [*joined[name], *names.expand(group.agents, place / "agents")]
        left_out = set(names.expand(group.except_, place / "except"))
        for both in left_out.intersection(joined[name]):
            (place / "except").error(
                f"this leaves out '{both}', which is put in the group at {agents[both].place}; "
                "keep one"
            )
        members[name] = dict.fromkeys(agent for agent in listed if agent not in left_out)
        if not (members[name] or (group.agents and not listed) or place.has_errors()):
            place.error(f"the group '{name}' has no agent; add one, or remove the group")
    return names


def defined_agents(groups: AgentGroups) -> Iterator[Placed[spec.AgentEntry]]:
    for group, place in groups.values():
        for index, name in enumerate(group.defines):
            yield Placed(spec.AgentEntry(name=name, groups=[group.name]), place / "defines" / index)


def groups_in(entries: list[str]) -> list[str]:
    return [entry.removeprefix(GROUP) for entry in entries if entry.startswith(GROUP)]


def inner_first(groups: ToolGroups | AgentGroups) -> list[str]:
    """Each group comes after those that it refers to."""
    graph = {
        name: dict.fromkeys(groups_in([*entry.spec.members, *entry.spec.except_]))
        for name, entry in groups.items()
    }
    while True:
        try:
            return [name for name in TopologicalSorter(graph).static_order() if name in groups]
        except CycleError as error:
            cycle = error.args[1][::-1]
            groups[cycle[0]].place.error(
                f"groups form a cycle: {' -> '.join(cycle)}; remove one of them"
            )
            del graph[cycle[0]][cycle[1]]
