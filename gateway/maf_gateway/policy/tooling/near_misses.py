"""Warnings about patterns that restrict less than they seem to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from maf_gateway.policy.compile.groups import AgentGroups, ToolGroups, groups_in
from maf_gateway.policy.compile.names import Names, matching
from maf_gateway.policy.diagnostics import Place, some
from maf_gateway.policy.tooling.source_map import SourceMap

_NAME = r"\b(?:agent|target|tool)\.name"
_TEXT = r"""["'](?:group:[\w.-]+|[\w.-]*\*[\w.*-]*)["']"""
_PATTERN_IN_CEL = re.compile(
    rf"{_NAME}\s*(?:[=!]=|in\s*\[[^\]]*?|\.(?:startsWith|endsWith|contains)\()\s*{_TEXT}"
    rf"|{_TEXT}\s*[=!]=\s*{_NAME}"
)
_SEPARATORS = str.maketrans("-.", "__")


def near_misses(written: SourceMap) -> Iterator[tuple[Place, str]]:
    directory, policy = written.directory, written.policy
    tools = _Kind(directory.tool_names, directory.tool_groups)
    agents = _Kind(directory.agent_names, directory.agent_groups)
    for kind in (tools, agents):
        for group, place in kind.groups.values():
            yield from kind.misses("this 'except'", group.except_, place / "except")
    for rule in (*policy.rules, *(check.trigger for check in policy.checks)):
        condition, is_rule = written.conditions[rule.name], rule.name in written.rules
        place = (written.rules if is_rule else written.checks)[rule.name] / "condition"
        what = f"the {'rule' if is_rule else 'check'} '{rule.name}'"
        if _PATTERN_IN_CEL.search(condition.when or ""):
            yield (
                place / "when",
                f"{what} compares a name with a pattern or a group, which is plain text in CEL; "
                "list it under 'tool', 'agent' or 'target'",
            )
        lists = [("agent", agents), ("target", agents), ("tool", tools)]
        # A whitelist restricts its agents. Any other allow rule restricts nothing.
        for key, kind in lists if rule.spec.action != "allow" or rule.whitelist is not None else ():
            yield from kind.misses(what, getattr(condition, key) or (), place / key)


class _Kind:
    def __init__(self, names: Names, groups: ToolGroups | AgentGroups) -> None:
        self.groups, self._names = groups, names
        self._spellings: dict[str, list[str]] = {}
        for name in names.known:
            self._spellings.setdefault(_folded(name), []).append(name)

    def misses(
        self, what: str, entries: Sequence[str], place: Place
    ) -> Iterator[tuple[Place, str]]:
        covered = {name for entry in entries for name in self._names.select(entry)}
        for pattern in self._patterns(entries):
            exact = set(self._names.select(pattern))
            alike = matching(_folded(pattern), self._spellings)
            missed = {name for one in alike for name in self._spellings[one]} - exact - covered
            if missed:
                yield (
                    place,
                    f"{what} misses {some(sorted(missed))}, unlike '{pattern}' only in letter "
                    "case or separators; list that too, or rename it",
                )

    def _patterns(self, entries: Sequence[str]) -> list[str]:
        """Those of the list, and of its groups at any depth."""
        found, waiting = dict.fromkeys(entries), groups_in(list(entries))
        while waiting:
            new = [e for e in self.groups[waiting.pop()].spec.members if e not in found]
            found |= dict.fromkeys(new)
            waiting += groups_in(new)
        return [entry for entry in found if "*" in entry]


def _folded(name: str) -> str:
    return name.casefold().translate(_SEPARATORS)
