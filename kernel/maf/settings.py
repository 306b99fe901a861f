"""An agent's settings, the same from Python and from YAML."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from maf.errors import ConfigError

_T = TypeVar("_T")
_S = TypeVar("_S", bound=BaseModel)

Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0)]
Folded = Annotated[_T, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]
Many = Annotated[
    list[_T], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v or [])
]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class Price(Settings):
    """For a million tokens."""

    input: float = 0
    output: float = 0


class ModelSettings(Settings):
    """Any other key, such as `temperature`, goes to the provider."""

    model_config = ConfigDict(extra="allow")

    name: str
    provider: Folded[Literal["openai"]] = "openai"
    base_url: str | None = None
    api_key: str | None = Field(None, repr=False)
    price: Price = Price()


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
    """In tokens."""

    system: Count = 4000
    memory: Count = 1000
    working: Annotated[int, Field(ge=200)] = 24_000
    tool_result: Annotated[int, Field(ge=50)] = 4000
    summarise: bool = False


class Share(Settings):
    readers: Many[str]
    reference: bool = False


def _share(written: object) -> object:
    return written if isinstance(written, dict) else {"readers": written}


class Teamwork(Settings):
    task_type: Many[str]
    needs: Many[str]
    shares: dict[str, Annotated[Share, BeforeValidator(_share)]]
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None


class TaskLimits(Settings):
    max_hops: Count | None = None
    max_iterations: Count | None = None
    global_timeout_s: Seconds | None = None
    step_retries: Annotated[int, Field(ge=0)] | None = None


class OnFailure(Settings):
    retries: Annotated[int, Field(ge=0)] = 3
    backoff_s: Annotated[float, Field(ge=0)] = 0.5
    fallback: Any = None


def checked(kind: type[_S], value: object, where: str) -> _S:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise ConfigError("; ".join(_explain(kind, where, e) for e in error.errors())) from None


def _explain(kind: type[BaseModel], where: str, error: Any) -> str:
    """Quotes no value, since a misplaced one may be a key."""
    path = ".".join(map(str, (where, *error["loc"]))).lstrip(".")
    if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
        return f"{path}: no such key; choose from {', '.join(kind.model_fields)}"
    return f"{path}: {error['msg'].removeprefix('Value error, ')}"
