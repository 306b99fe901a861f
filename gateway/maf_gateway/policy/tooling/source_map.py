"""A policy together with the file and line of each of its keys."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from maf_gateway.errors import PolicyPath
from maf_gateway.policy.compile.compiler import read_policy
from maf_gateway.policy.compile.directory import Directory
from maf_gateway.policy.compile.inheritance import Listed
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import LISTS, SETTINGS
from maf_gateway.policy.schema import spec
from maf_gateway.policy.schema.coercion import GROUP


class SourceMap:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy, sections = read_policy(path, resolve=False)
        self.tests = sections.tests
        self.directory = Directory(sections)
        self._settings = {
            section: at for section, kind in SETTINGS.items() for _, at in sections.entries(kind)
        }
        self._entries = {
            section: {next(iter(entry))[1]: at for entry, at in sections.entries(kind)}
            for section, kind in LISTS.items()
        }
        """By section, and then by each entry's first key, which names it."""
        self.tools, self.agents = self._entries["tools"], self.directory.agents
        self.rules, self.checks = self._entries["policy"], self._entries["checks"]
        self.conditions = {
            **{rule.rule: rule.condition for rule, _ in sections.entries(spec.RuleSpec)},
            **{check.name: check.condition for check, _ in sections.entries(spec.CheckSpec)},
        }
        """Of the rules and the custom checks, with their patterns and groups as written."""
        self._indexed: tuple[str, dict[str, list[Listed]]] = "", {}
        """The last agent that was asked about, and the entries that list each of its tools."""
        self._select = cache(lambda entry: frozenset(self.policy.tool_names.select(entry)))

    def place(self, path: PolicyPath) -> Place | None:
        match path:
            case "grants", str(agent), str(tool):
                return self.grant(agent, tool)
            case "agents", str(agent), *keys:
                return self.agents[agent].at(*keys)
            case str(section), str(name), *keys if section in LISTS:
                return self._entries[section][name].within(keys)
            case str(section), *keys if section in self._settings:
                return self._settings[section].within(keys)
        return None

    def grant(self, agent: str, tool: str) -> Place:
        """The line that gives the tool, or takes it away, or where it would be listed."""
        if rule := self.policy.agents[agent].narrowed_by.get(tool):
            return self.rules[rule]
        origins = self._origins(agent, tool)
        return origins[0].place if origins else self.agents[agent].at("tools")

    def via(self, agent: str, tool: str) -> str:
        """The groups and patterns that grant the tool. Empty if just its name does."""
        if not (origins := self._origins(agent, tool)):
            return ""
        first, *others = origins
        more = (f"; also {self._path(one, tool) or 'by name'} at {one.place}" for one in others)
        return (self._path(first, tool) or ("its name" if others else "")) + "".join(more)

    def _origins(self, agent: str, tool: str) -> list[Listed]:
        if tool not in self.policy.agents[agent].grants:
            return []
        if self._indexed[0] != agent:
            self._indexed = agent, self._index(agent)
        return self._indexed[1][tool]

    def _index(self, agent: str) -> dict[str, list[Listed]]:
        holder, origins = self.policy.agents[agent], dict[str, list[Listed]]()
        entries = self.agents[agent].listed("tools") or [
            Listed(entry, self.rules[rule.name] / "condition" / "tool_whitelist" / index, None)
            for rule in self.policy.rules
            if rule.spec.mode == "enforce" and rule.covers(holder)
            for index, entry in enumerate(self.conditions[rule.name].tool_whitelist or ())
        ]
        for one in entries:
            for tool in self._select(one.entry):
                origins.setdefault(tool, []).append(one)
        return origins

    def _path(self, origin: Listed, tool: str) -> str:
        """From the group of agents, through each group of tools, to the pattern."""
        steps, entry = [f"{GROUP}{origin.group}"] if origin.group else [], origin.entry
        while entry.startswith(GROUP):
            steps.append(entry)
            group = self.directory.tool_groups[entry.removeprefix(GROUP)].spec
            entry = next(inner for inner in group.tools if tool in self._select(inner))
        return " > ".join(steps if entry == tool else [*steps, entry])
