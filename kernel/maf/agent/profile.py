"""An agent's validated configuration: its prompt, models, tools and limits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from maf import jsontext
from maf.agent.context import UNTRUSTED_DATA_NOTICE
from maf.agent.output import Output
from maf.contracts import Json, Model, ToolSpec
from maf.errors import ConfigError
from maf.functions import FunctionTool
from maf.memory import Memory, facts
from maf.settings import Budget, ModelSettings, OnFailure, Script, Share, Writes, validated

START_SUB_AGENT = "start_sub_agent"

_SUB_AGENT = {
    "name": START_SUB_AGENT,
    "description": "Hand a part of the work to a helper, who sees nothing but `task`.",
    "parameters": {
        "type": "object",
        "properties": {
            "task": {"type": "string"},
            "tools": {"type": "array", "items": {"type": "string"}, "description": "Of your own."},
            "max_iterations": {"type": "integer", "description": "Taken from your own."},
        },
        "required": ["task", "tools"],
    },
}


def build_model(config: object, where: str) -> Model | ModelSettings:
    if isinstance(config, Mapping) and str(config.get("provider")).lower() == "scripted":
        from maf.agent.models.scripted import ScriptedModel

        return ScriptedModel(*validated(Script, config, where).replies)
    if hasattr(config, "complete"):
        model: Model = config
        return model
    return validated(ModelSettings, {"name": config} if isinstance(config, str) else config, where)


@dataclass(repr=False, eq=False)
class Profile:
    name: str
    description: str
    prompt: str
    models: Sequence[Model | ModelSettings]
    """The primary model, followed by its fallback if it has one."""
    tools: Mapping[str, ToolSpec] | None
    output: Output | None
    memory: Memory | None
    budget: Budget
    on_failure: OnFailure
    max_iterations: int
    timeout_s: float
    token: str | None
    task_types: Sequence[str]
    needs: Sequence[str]
    shares: Mapping[str, Share]
    min_confidence: float | None
    writes: Writes | None
    functions: Mapping[str, FunctionTool]
    required: Sequence[str]
    sub_agents: bool
    role: str | None = None
    """Of a copy that runs under the agent's token, and may call no tool beyond its `tools`."""
    task_limits: Mapping[str, Json] = field(default_factory=dict)
    """The `task:` section of the file that defined the agent."""
    delegates: dict[str, Profile] = field(default_factory=dict)
    """The agents that it may delegate to, keyed by the name of the tool that calls each."""

    @property
    def traced_as(self) -> str:
        return f"{self.name}/{self.role}" if self.role else self.name

    def confined(self, role: str, tools: Iterable[str], **changes: Any) -> Profile:
        specs = {name: (self.tools or {}).get(name) or ToolSpec(name) for name in tools}
        nothing_more: Json = {"delegates": {}, "memory": None, "required": (), "sub_agents": False}
        return replace(self, role=role, tools=specs, **nothing_more, **changes)

    def system_prompt(self) -> str:
        parts = [self.prompt, UNTRUSTED_DATA_NOTICE]
        if self.output:
            schema = jsontext.dumps(self.output.schema)
            parts.append(f"Your final answer is JSON alone, and fits this schema: {schema}")
        return "\n\n".join(filter(None, parts))

    def tool_definitions(self, granted: Sequence[Json]) -> list[Json]:
        """Return the tools to show the model. The gateway still decides whether a call runs."""
        functions = [
            {
                "name": tool["name"],
                "description": self._description(tool),
                "parameters": {"properties": {}} | tool["input_schema"],
            }
            for tool in granted
            if self.shows(tool["name"])
            if "runs_in" not in tool or tool["name"] in self.functions
        ]
        built_in = [*(facts.TOOLS if self.memory and self.memory.tools else ())]
        taken = {tool["name"] for tool in granted}
        functions += [
            t for t in built_in + [_SUB_AGENT] * self.sub_agents if t["name"] not in taken
        ]
        delegate_schema = {
            "type": "object",
            "properties": {"message": {"type": "string"}},
            "required": ["message"],
        }
        functions += [
            {
                "name": name,
                "description": f"Ask the agent {other.name}. {other.description}".strip(),
                "parameters": delegate_schema,
            }
            for name, other in self.delegates.items()
        ]
        return [{"type": "function", "function": function} for function in functions]

    def validation_error(self, answer: str) -> str | None:
        try:
            if self.output:
                self.output.parse(answer)
        except ValueError as error:
            return f"It does not fit the schema: {error}."
        return None

    def shows(self, name: str) -> bool:
        if self.tools is None or name in self.tools:
            return True
        return any("*" in pattern and fnmatchcase(name, pattern) for pattern in self.tools)

    def _description(self, tool: Json) -> str:
        own = (self.tools or {}).get(tool["name"])
        return str((own and own.description) or tool["description"])


def with_delegates(profiles: Iterable[Profile]) -> dict[str, Profile]:
    """These agents, and then all that they can reach, by name."""
    agents: dict[str, Profile] = {}
    for agent in (waiting := list(profiles)):
        if agent.name not in agents:
            waiting += agent.delegates.values()
        if agents.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"Two different agents are called '{agent.name}'.")
    return agents
