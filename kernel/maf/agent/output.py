"""The type of an agent's final answer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from maf import jsontext
from maf.contracts import Json
from maf.errors import ConfigError

_CODE_FENCE = re.compile(r"\A```[a-z]*\n(.*)```\Z", re.DOTALL)
_MAX_EXPLAINED_DEPTH = 6


def strip_code_fence(answer: str) -> str:
    return _CODE_FENCE.sub(r"\1", answer.strip())


class Output:
    """A JSON Schema, or any type that pydantic can validate."""

    def __init__(self, definition: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(definition, Mapping):
            import jsonschema_rs

            try:
                self._validator = jsonschema_rs.validator_for(dict(definition), offline=True)
            except (ValueError, jsonschema_rs.ReferencingError):
                raise ConfigError("output: not a valid JSON Schema") from None
            self.schema = dict(definition)
            return
        try:
            self._adapter = TypeAdapter(definition)
            self.schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise ConfigError(f"output: {error.message.splitlines()[0]}") from None

    def parse(self, answer: str) -> Any:
        """Parse an answer. Raises ValueError with a message that tells the model what to fix."""
        text = strip_code_fence(answer)
        if self._adapter is None:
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
                return self._adapter.validate_json(text)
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
