"""An agent's validated configuration: its prompt, models, tools and limits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, ValidationError

from maf import jsontext
from maf.agent.context import UNTRUSTED_DATA_NOTICE
from maf.agent.models.scripted import ScriptedModel
from maf.contracts import Json, Model, ToolSpec
from maf.errors import ConfigError
from maf.memory import Memory
from maf.settings import Budget, ModelSettings, OnFailure, Script, Share, Writes, validated

_CODE_FENCE = re.compile(r"\A```[a-z]*\n(.*)```\Z", re.DOTALL)
_MAX_EXPLAINED_DEPTH = 6


def strip_code_fence(answer: str) -> str:
    return _CODE_FENCE.sub(r"\1", answer.strip())


def build_model(config: object, where: str) -> Model | ModelSettings:
    if isinstance(config, Mapping) and str(config.get("provider")).lower() == "scripted":
        return ScriptedModel(*validated(Script, config, where).replies)
    if hasattr(config, "complete"):
        model: Model = config
        return model
    return validated(ModelSettings, {"name": config} if isinstance(config, str) else config, where)


class Output:
    """The schema of a final answer, as a pydantic model or a JSON Schema."""

    def __init__(self, definition: type[BaseModel] | Mapping[str, Json]) -> None:
        self._definition = definition
        if isinstance(definition, Mapping):
            import jsonschema_rs

            try:
                self._validator = jsonschema_rs.validator_for(dict(definition), offline=True)
            except (ValueError, jsonschema_rs.ReferencingError):
                raise ConfigError("output: not a valid JSON Schema") from None
        self.schema = (
            dict(definition) if isinstance(definition, Mapping) else definition.model_json_schema()
        )

    def parse(self, answer: str) -> Any:
        """Parse an answer. Raises ValueError with a message that tells the model what to fix."""
        text = strip_code_fence(answer)
        if isinstance(self._definition, Mapping):
            value = jsontext.loads(text)
            if self._validator.is_valid(value):
                return value
            # With a recursive schema, the number of errors multiplies with each level of nesting.
            if _is_deeper_than(value, _MAX_EXPLAINED_DEPTH):
                raise ValueError("it does not fit the schema")
            problems = [
                f"{_path(e.instance_path)}{e.message}" for e in self._validator.iter_errors(value)
            ]
        else:
            try:
                return self._definition.model_validate_json(text)
            except ValidationError as error:
                problems = [f"{_path(e['loc'])}{e['msg']}" for e in error.errors()]
        raise ValueError("; ".join(problems[:10]))


def _is_deeper_than(value: Json, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper_than(item, levels - 1) for item in inner)


def _path(steps: Sequence[object]) -> str:
    return ".".join(map(str, steps)) + ": " if steps else ""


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
    task_limits: Mapping[str, Json] = field(default_factory=dict)
    """The `task:` section of the file that defined the agent."""
    delegates: dict[str, Profile] = field(default_factory=dict)
    """The agents that it may delegate to, keyed by the name of the tool that calls each."""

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
