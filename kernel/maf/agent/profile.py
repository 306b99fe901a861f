"""What an agent is: its prompt, model, tools and limits, checked once."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from maf import jsontext
from maf.agent.context import DATA_RULE
from maf.agent.models.scripted import ScriptedModel
from maf.contracts import Json, Model, ToolSpec
from maf.errors import ConfigError
from maf.memory import Memory
from maf.settings import Budget, ModelSettings, OnFailure, Script, Share, checked

_CODE_FENCE = re.compile(r"\A```[a-z]*\n(.*)```\Z", re.DOTALL)
_DEEPEST_EXPLAINED = 6


def unfenced(answer: str) -> str:
    return _CODE_FENCE.sub(r"\1", answer.strip())


def model_from(written: object, where: str) -> Model | ModelSettings:
    if isinstance(written, Mapping) and str(written.get("provider")).lower() == "scripted":
        return ScriptedModel(*checked(Script, written, where).replies)
    if hasattr(written, "complete"):
        model: Model = written
        return model
    return checked(ModelSettings, {"name": written} if isinstance(written, str) else written, where)


class Output:
    """The shape of a final answer: a pydantic model, or a JSON Schema."""

    def __init__(self, shape: type[BaseModel] | Mapping[str, Json]) -> None:
        self._shape = shape
        if isinstance(shape, Mapping):
            import jsonschema_rs

            try:
                self._validator = jsonschema_rs.validator_for(dict(shape), offline=True)
            except (ValueError, jsonschema_rs.ReferencingError):
                raise ConfigError("output: not a valid JSON Schema") from None
        self.schema = dict(shape) if isinstance(shape, Mapping) else shape.model_json_schema()

    def parse(self, answer: str) -> Any:
        """Raises ValueError, with what the model must mend."""
        text = unfenced(answer)
        if isinstance(self._shape, Mapping):
            value = jsontext.loads(text)
            if self._validator.is_valid(value):
                return value
            # Under a recursive schema, the reasons multiply with each level of the answer.
            if _nests_past(value, _DEEPEST_EXPLAINED):
                raise ValueError("it does not fit the schema")
            faults = [
                f"{_path(e.instance_path)}{e.message}" for e in self._validator.iter_errors(value)
            ]
        else:
            try:
                return self._shape.model_validate_json(text)
            except ValidationError as error:
                faults = [f"{_path(e['loc'])}{e['msg']}" for e in error.errors()]
        raise ValueError("; ".join(faults[:10]))


def _nests_past(value: Json, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_past(item, levels - 1) for item in inner)


def _path(steps: Sequence[object]) -> str:
    return ".".join(map(str, steps)) + ": " if steps else ""


@dataclass(repr=False, eq=False)
class Profile:
    name: str
    description: str
    prompt: str
    models: Sequence[Model | ModelSettings]
    """The model, and then its fallback."""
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
    task_limits: Mapping[str, Json] = field(default_factory=dict)
    """The `task:` section of the file that it came from."""
    delegates: dict[str, Profile] = field(default_factory=dict)
    """By the name of the tool that asks each."""

    def system_prompt(self) -> str:
        parts = [self.prompt, DATA_RULE]
        if self.output:
            schema = jsontext.dumps(self.output.schema)
            parts.append(f"Your final answer is JSON alone, and fits this schema: {schema}")
        return "\n\n".join(filter(None, parts))

    def offer(self, granted: Sequence[Json]) -> list[Json]:
        """The tools that the model is told of. Whether a call runs is for the gateway to say."""
        functions = [
            {
                "name": tool["name"],
                "description": self._described(tool),
                "parameters": {"properties": {}} | tool["input_schema"],
            }
            for tool in granted
            if self.tools is None or tool["name"] in self.tools
        ]
        asking = {
            "type": "object",
            "properties": {"message": {"type": "string"}},
            "required": ["message"],
        }
        functions += [
            {
                "name": name,
                "description": f"Ask the agent {other.name}. {other.description}".strip(),
                "parameters": asking,
            }
            for name, other in self.delegates.items()
        ]
        return [{"type": "function", "function": function} for function in functions]

    def fault_in(self, answer: str) -> str | None:
        try:
            if self.output:
                self.output.parse(answer)
        except ValueError as error:
            return f"It does not fit the schema: {error}."
        return None

    def _described(self, tool: Json) -> str:
        own = self.tools[tool["name"]].description if self.tools else None
        return str(own or tool["description"])
