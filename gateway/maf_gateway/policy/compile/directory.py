"""The tools and agents that a policy defines, with their groups resolved."""

from __future__ import annotations

from maf_gateway.policy.compile.groups import agent_names, defined_agents, tool_names
from maf_gateway.policy.compile.inheritance import merge_agents
from maf_gateway.policy.compile.tool_validation import effects_of
from maf_gateway.policy.load.sections import Sections, by_name
from maf_gateway.policy.schema import spec


class Directory:
    def __init__(self, sections: Sections) -> None:
        self.tools = by_name(sections.entries(spec.ToolSpec))
        self.effects = effects_of(self.tools)
        self.tool_groups = by_name(sections.entries(spec.ToolGroupSpec))
        self.tool_names = tool_names(self.effects, self.tool_groups)
        self.agent_groups = by_name(sections.entries(spec.AgentGroupSpec))
        agents = by_name([*sections.entries(spec.AgentEntry), *defined_agents(self.agent_groups)])
        self.agent_names = agent_names(agents, self.agent_groups)
        self.agents = merge_agents(agents, self.agent_groups, self.agent_names)
