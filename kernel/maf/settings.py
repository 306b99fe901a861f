"""Validated settings, which are the same in Python and in YAML."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from yarl import URL

from maf.errors import ConfigError

MAX_HOPS = 6

_T = TypeVar("_T")
_S = TypeVar("_S", bound=BaseModel)

Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0)]
Lowercase = Annotated[_T, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]
OneOrMany = Annotated[
    list[_T], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v or [])
]


DERIVE = "derive"
Writes = Literal["derive"] | list[str]
"""A task's scope: tools and patterns, or a model's choice of them."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class Price(Settings):
    """A model's price for a million tokens."""

    input: float = 0
    output: float = 0


def http_url(written: str) -> str:
    with suppress(ValueError):
        if (url := URL(written.strip())).scheme in ("http", "https") and url.host:
            return written.strip().rstrip("/")
    raise ConfigError("the URL starts with http:// or https://, and names a host")


def _key(key: str) -> str:
    if not ((key := key.strip()) and key.isascii() and key.isprintable()):
        raise ValueError("it is empty, or holds a character that a header cannot")
    return key


class ModelSettings(Settings):
    """A model's settings. Unknown keys are refused, so that a typo is not sent to the provider."""

    name: str
    provider: Lowercase[Literal["openai"]] = "openai"
    base_url: Annotated[str, AfterValidator(http_url)] | None = None
    api_key: Annotated[str, AfterValidator(_key)] | None = Field(None, repr=False)
    price: Price = Price()
    structured_output: bool | None = None

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    reasoning_effort: Lowercase[str] | None = None
    seed: int | None = None
    extra_body: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.api_key and not self.base_url:
            raise ValueError(
                "api_key needs a base_url; through the gateway, the key goes under its models:"
            )
        if reserved := self.extra_body.keys() & {"model", "messages", "tools", "stream"}:
            raise ValueError(f"extra_body cannot hold '{min(reserved)}', which the kernel decides")
        return self

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options that are sent to the provider with each request."""
        own = {
            "name",
            "provider",
            "base_url",
            "api_key",
            "price",
            "extra_body",
            "structured_output",
        }
        return self.model_dump(exclude=own, exclude_none=True) | self.extra_body


class Script(Settings):
    provider: str
    replies: Annotated[list[Any], Field(min_length=1)]


class PromptParts(Settings):
    role: str | None = None
    context: str | None = None
    objective: str | None = None
    action: str | None = None
    style: str | None = None
    tone: str | None = None

    def text(self) -> str:
        return "\n\n".join(f"# {part.title()}\n{text.strip()}" for part, text in self if text)


class Budget(Settings):
    """Token budgets for the parts of a prompt."""

    system: Count = 4000
    memory: Count = 1000
    working: Annotated[int, Field(ge=200)] = 24_000
    tool_result: Annotated[int, Field(ge=50)] = 4000
    summarise: bool = False


class Share(Settings):
    readers: OneOrMany[str]
    reference: bool = False


def _share(written: object) -> object:
    return written if isinstance(written, dict) else {"readers": written}


def _pattern(written: str) -> str:
    stem = written.removesuffix("_prefix_data")
    return written if stem == written else f"{stem}_*"


_Pattern = Annotated[str, AfterValidator(_pattern)]


class WorkflowSettings(Settings):
    task_type: OneOrMany[str]
    needs: OneOrMany[_Pattern]
    shares: dict[_Pattern, Annotated[Share, BeforeValidator(_share)]]
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None


class TaskLimits(Settings):
    max_hops: Count = MAX_HOPS
    max_iterations: Count = 12
    global_timeout_s: Seconds = 120
    step_retries: Annotated[int, Field(ge=0)] = 1
    outage_timeout_s: Annotated[float, Field(ge=0)] = 900


class OnFailure(Settings):
    retries: Annotated[int, Field(ge=0)] = 3
    backoff_s: Annotated[float, Field(ge=0)] = 0.5
    fallback: Any = None


class _Scope(Settings):
    writes: OneOrMany[str]


def scope_of(written: object) -> Writes | None:
    if isinstance(written, str) and written.strip().lower() == DERIVE:
        return "derive"
    return scope_list(written)


def scope_list(written: object) -> list[str] | None:
    return None if written is None else validated(_Scope, {"writes": written}, "").writes


def validated(kind: type[_S], value: object, where: str) -> _S:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise ConfigError("; ".join(_explain(kind, where, e) for e in error.errors())) from None


def _explain(kind: type[BaseModel], where: str, error: Any) -> str:
    """Describe a validation error without quoting the value, which may be a misplaced API key."""
    path = ".".join(map(str, (where, *error["loc"]))).lstrip(".")
    if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
        return f"{path}: no such key; choose from {', '.join(kind.model_fields)}"
    return f"{path}: {error['msg'].removeprefix('Value error, ')}"
