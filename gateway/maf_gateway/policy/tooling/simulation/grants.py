"""The grants that a candidate policy adds and removes, whether or not any call has used them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from maf_gateway.policy.compile.names import is_plain
from maf_gateway.policy.grant_table import GrantTable, grant_table
from maf_gateway.policy.tooling.source_map import SourceMap


class Change(msgspec.Struct):
    tool: str
    cause: str
    at: str
    by_pattern: bool
    """A pattern or a group takes part, so the change may be in no line that was edited."""
    agents: list[str]


class GrantChanges(msgspec.Struct):
    compared_with: str | None = None
    """The version of the earlier policy, if one is known."""
    newly_granted: list[Change] = []
    no_longer_granted: list[Change] = []
    no_longer_covered: list[Change] = []
    never_called: list[Change] = []
    """With no earlier policy, what patterns and groups grant that no recorded call has used."""


class _Pair(NamedTuple):
    agent: str
    tool: str
    cause: str
    at: str
    by_pattern: bool


def compare_grants(before: GrantTable, candidate: SourceMap) -> GrantChanges:
    had = {agent: before.names(bits) for agent, bits in before.grants.items()}
    return GrantChanges(
        before.policy_version,
        _grouped(_granted(candidate, had)),
        _grouped(_removed(before, candidate, had)),
        _grouped(_uncovered(before, candidate, had)),
    )


def never_called(candidate: SourceMap, called: Collection[tuple[str, str]]) -> GrantChanges:
    used: dict[str, set[str]] = {}
    for agent, tool in called:
        used.setdefault(agent, set()).add(tool)
    return GrantChanges(never_called=_grouped(p for p in _granted(candidate, used) if p.by_pattern))


def _granted(candidate: SourceMap, had: dict[str, set[str]]) -> Iterator[_Pair]:
    for name, agent in candidate.policy.agents.items():
        for tool in agent.grants.keys() - had.get(name, ()):
            via, at = candidate.via(name, tool), str(candidate.grant(name, tool))
            cause = f"{agent.grants[tool].tool.effect}, {f'through {via}' if via else 'by name'}"
            yield _Pair(name, tool, cause, at, bool(via))


def _removed(before: GrantTable, candidate: SourceMap, had: dict[str, set[str]]) -> Iterator[_Pair]:
    policy = candidate.policy
    for name, tools in had.items():
        agent = policy.agents.get(name)
        if not (lost := tools.difference(agent.grants if agent else ())):
            continue
        paths = {path: before.names(bits) for path, bits in before.through[name].items()}
        for tool in lost:
            via = " and ".join(path for path, selected in paths.items() if tool in selected)
            cause, at = f"was through {via}" if via else "was listed", ""
            if agent is None or tool not in policy.tools:
                cause += f"; the {'tool' if agent else 'agent'} is gone"
            elif rule := agent.narrowed_by.get(tool):
                cause, at = f"{cause}; the whitelist '{rule}' omits it", str(candidate.rules[rule])
            yield _Pair(name, tool, cause, at, bool(via))


def _uncovered(
    before: GrantTable, candidate: SourceMap, had: dict[str, set[str]]
) -> Iterator[_Pair]:
    """A rule can come to cover less through a group that was edited for another reason."""
    now = grant_table(candidate.policy)
    for rule in before.rules.keys() & now.rules.keys():
        covered, covers = before.names(before.rules[rule].tools), now.names(now.rules[rule].tools)
        dropped, agents = covered - covers, set(now.rules[rule].agents)
        condition, is_rule = candidate.conditions[rule], rule in candidate.rules
        via = [e for e in (*(condition.agent or ()), *(condition.tool or ())) if not is_plain(e)]
        cause = f"the {'rule' if is_rule else 'check'} '{rule}'"
        cause += f", on {', '.join(via)}" if via else ""
        at = str((candidate.rules if is_rule else candidate.checks)[rule])
        for name in before.rules[rule].agents:
            if agent := candidate.policy.agents.get(name):
                lost = (dropped if name in agents else covered) & had[name] & agent.grants.keys()
                yield from (_Pair(name, tool, cause, at, bool(via)) for tool in lost)


def _grouped(pairs: Iterable[_Pair]) -> list[Change]:
    agents: dict[tuple[str, str, str, bool], list[str]] = {}
    for pair in pairs:
        agents.setdefault(pair[1:], []).append(pair.agent)
    return [Change(*alike, agents[alike]) for alike in sorted(agents)]
