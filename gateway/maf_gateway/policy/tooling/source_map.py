"""A policy together with the file and line of each of its keys."""

from __future__ import annotations

from pathlib import Path

from maf_gateway.errors import PolicyPath
from maf_gateway.policy.compile.compiler import read_policy
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import LISTS, SETTINGS


class SourceMap:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy, sections = read_policy(path, resolve=False)
        self.tests = sections.tests
        self._settings = {
            section: at for section, kind in SETTINGS.items() for _, at in sections.entries(kind)
        }
        self._entries = {
            section: {next(iter(entry))[1]: at for entry, at in sections.entries(kind)}
            for section, kind in LISTS.items()
        }
        """By section, and then by each entry's first key, which names it."""
        self.tools, self.agents = self._entries["tools"], self._entries["agents"]
        self.rules = self._entries["policy"]

    def place(self, path: PolicyPath) -> Place | None:
        match path:
            case "grants", str(agent), str(tool):
                return self.grant(agent, tool)
            case str(section), str(name), *keys if section in LISTS:
                return self._entries[section][name].within(keys)
            case str(section), *keys if section in self._settings:
                return self._settings[section].within(keys)
        return None

    def grant(self, agent: str, tool: str) -> Place:
        """The line that gives the tool, or takes it away, or where it would be listed."""
        holder = self.policy.agents[agent]
        if rule := holder.narrowed_by.get(tool):
            return self.rules[rule]
        if tool in holder.spec.tools:
            return self.agents[agent] / "tools" / holder.spec.tools.index(tool)
        for whitelist in () if holder.spec.tools else self.policy.rules:
            listed = whitelist.spec.condition.tool_whitelist
            if listed is not None and whitelist.covers_agent(agent, holder.level):
                return self.rules[whitelist.name] / "condition" / "tool_whitelist"
        return self.agents[agent] / "tools"
