"""A policy together with the place where each of its entries is written."""

from __future__ import annotations

from pathlib import Path

from maf_gateway.policy.compile.compiler import read_policy
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema import spec


class SourceMap:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy, sections = read_policy(path, resolve=False)
        self.tests = sections.tests
        self.tools = {tool.name: at for tool, at in sections.entries(spec.ToolSpec)}
        self.agents = {agent.name: at for agent, at in sections.entries(spec.AgentSpec)}
        self.rules = {rule.rule: at for rule, at in sections.entries(spec.RuleSpec)}
        self.task = next((at for _, at in sections.entries(spec.TaskSpec)), None)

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
