"""A Python function as a tool: its schema, and running it on the arguments that were admitted."""

from __future__ import annotations

import asyncio
import copy
import inspect
import logging
import re
import typing
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, Literal

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from maf import jsontext
from maf.contracts import Json, ToolContext
from maf.errors import ConfigError, ToolError

Report = tuple[Literal["ok", "refused", "failed"], bytes]

POLICY_ENTRIES: dict[str, dict[str, Json]] = {}
"""Of each function that has been made a tool in this process, for `maf policy`."""

# What openai-agents, LangChain and pydantic-ai pass to a tool beside the model's arguments.
_OF_A_FRAMEWORK = re.compile(
    r"\b(?:RunContext|RunContextWrapper|RunnableConfig|ToolContext|ToolRuntime|Injected\w+)\b"
)

_log = logging.getLogger("maf")


class FunctionTool:
    def __init__(
        self, function: Callable[..., Any], name: str | None = None, level: int | str = 4
    ) -> None:
        self.function, self.name = function, name or getattr(function, "__name__", "")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError("A function tool needs a name. Use def, or maf.tool(name=…).")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.parameters: list[str] = []
        """Those that the model gives."""
        self.contexts: list[str] = []
        try:
            self._arguments = create_model(
                self.name, __config__=ConfigDict(extra="forbid"), **self._fields()
            )
            schema = self._arguments.model_json_schema()
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"{self.name}: a parameter's type has no JSON Schema. {cause}"
            ) from None
        POLICY_ENTRIES[self.name] = {
            "name": self.name,
            "description": inspect.getdoc(function) or "",
            "runs_in": "client",
            "permission_level": f"L{level}" if isinstance(level, int) else level,
            "input_schema": {key: value for key, value in schema.items() if key != "title"},
        }

    def _fields(self) -> dict[str, Any]:
        """Each goes by an alias, since a parameter may have a name that pydantic reserves."""
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function, eval_str=True).parameters.items():
            kind = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"{self.name}: '{name}' must be a parameter with a name.")
            if ToolContext in (kind, *typing.get_args(kind)):
                self.contexts.append(name)
            elif name not in ("self", "cls") and not _OF_A_FRAMEWORK.search(repr(kind)):
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field{len(fields)}"] = typing.Annotated[kind, Field(alias=name)], default
                self.parameters.append(name)
        return fields

    async def run(
        self,
        arguments: Json,
        context: ToolContext,
        others: Mapping[str, Any] | None = None,
        *,
        in_thread: bool = True,
    ) -> Report:
        try:
            parsed = self._arguments.model_validate_json(jsontext.encode(arguments))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return "refused", jsontext.encode({"error": "; ".join(problems)})
        given = dict(zip(self.parameters, (value for _, value in parsed), strict=True))
        given |= dict.fromkeys(self.contexts, context) | dict(others or {})
        try:
            if in_thread and not self.is_async:
                result = await asyncio.to_thread(self.function, **given)
            else:
                result = self.function(**given)
            result = await result if inspect.isawaitable(result) else result
        except ToolError as error:
            return "refused", jsontext.encode({"error": str(error)})
        except Exception as error:
            # Its message may quote the arguments, so only a debug log has it.
            _log.error("The function %s raised %s.", self.name, type(error).__name__)
            _log.debug("Its traceback:", exc_info=error)
            return "failed", b"null"
        return "ok", jsontext.encode(as_json(result))


def function_tool(function: Callable[..., Any]) -> FunctionTool:
    """Takes the function from under `maf.tool`, so that a call passes the gateway once."""
    own: FunctionTool | None = getattr(function, "maf_tool", None)
    if own and isinstance(function, MethodType):
        own = copy.copy(own)
        own.function = MethodType(own.function, function.__self__)
    return own or FunctionTool(function)


def as_json(value: object) -> Json:
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
