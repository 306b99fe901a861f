"""The types shared by the kernel's modules and by user-supplied models and stores."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol, TypeAlias

Json: TypeAlias = Any
Message: TypeAlias = dict[str, Any]
"""A chat message in the format of the OpenAI API."""


class Status(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    WAITING_AGENT = "WAITING_AGENT"
    WAITING_TOOL = "WAITING_TOOL"
    WAITING_USER = "WAITING_USER"
    SUSPENDED = "SUSPENDED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Failure:
    code: str
    """A gateway code such as ERR711, or a kernel code such as MAX_ITERATIONS."""
    message: str
    resumable: bool = False
    transient: bool = False
    """The gateway or a provider is down or busy, so waiting may be all that it takes."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
        )


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    """The answer as text, or the reason why there is none."""
    output: Any = None
    """The answer, parsed with the agent's `output` schema if it has one."""
    error: Failure | None = None
    waiting_for: Sequence[Mapping[str, Json]] = ()
    session_id: str = ""
    task_id: str = ""
    trace_id: str = ""
    usage: Usage = field(default_factory=Usage)
    messages: Sequence[Message] = field(default=(), repr=False)
    """Those of this run, from the user's message on, as the model saw them."""


@dataclass(frozen=True)
class Document:
    """Text that is attached to a message. It is untrusted, whoever attached it."""

    name: str
    text: str


@dataclass(frozen=True)
class AgentEvent:
    event_type: str
    agent_id: str
    payload: dict[str, Json] = field(default_factory=dict)
    timestamp: float = field(default_factory=time.time)


Listener: TypeAlias = Callable[[AgentEvent], object]


@dataclass(frozen=True)
class ToolSpec:
    """A tool to offer the model.

    `permission_level` is informational; the gateway's policy decides.
    """

    name: str
    permission_level: int | str | None = None
    description: str | None = None
    required: bool = False
    """A run cannot complete unless its last call of this tool succeeded."""


@dataclass(frozen=True)
class ToolContext:
    """A function tool gets this in a parameter of this type. The model cannot set it."""

    user: str | None = None
    user_claims: Mapping[str, Json] = field(default_factory=dict)
    task_id: str | None = None
    session_id: str | None = None
    idempotency_key: str = ""


@dataclass(frozen=True)
class ToolRequest:
    tool_name: str
    arguments: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ToolResult:
    status: Literal["ok", "error", "held"]
    data: Json = None
    error: dict[str, Json] | None = None
    """The gateway's problem details."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be valid JSON."""


@dataclass(frozen=True)
class StreamEvent:
    type: Literal["text", "reset", "tool_call", "tool_result", "result"]
    """After `reset`, discard the text since the last other event: its reply is being redone."""
    text: str = ""
    call: ToolCall | None = None
    tool_result: ToolResult | None = None
    result: Result | None = None


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Message]
    tools: Sequence[Json] = ()
    output_schema: Json = None
    on_text: Callable[[str], None] | None = None
    """A model that can stream gives this each piece of its text."""
    is_answering: bool = False
    """The model has finished with its tools, and is asked to correct its answer."""


@dataclass(frozen=True)
class ModelReply:
    text: str | None = None
    calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    cut_short: bool = False
    raw: Json = None
    provider_fields: Json = None
    """What the provider must be sent again with this reply, such as its reasoning."""


class Model(Protocol):
    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the model's reply. Raises ModelError."""


@dataclass(frozen=True)
class MemoryItem:
    key: str
    content: str
    metadata: dict[str, Json] = field(default_factory=dict)
    hits: int = 0


@dataclass(frozen=True)
class MemoryQuery:
    query: str
    top_k: int = 5


class MemoryStore(Protocol):
    async def write(self, item: MemoryItem) -> None: ...

    async def read(self, query: MemoryQuery) -> list[MemoryItem]:
        """Return the best matches first. An empty query matches everything."""

    async def delete(self, key: str) -> None: ...
