"""A call as every front door hands it to the pipeline, and the outcome that it gets back."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import msgspec

from maf_gateway.audit import record as audit
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Agent, Grant, Policy, Tool
from maf_gateway.stores.ledger import Record
from maf_gateway.trace_context import TraceParent

_T = TypeVar("_T")


class Task(NamedTuple):
    key: str
    """Names the task in the stores. It is one agent's own, unless tokens share the task."""
    label: str
    """The id as the audit shows it."""
    shared: bool

    def state(self, name: str) -> str:
        """The key of one part of the task's fast state."""
        return f"{{task:{self.key}}}:{name}"


class Body(NamedTuple):
    value: Json
    size: int


class Allowance(NamedTuple):
    """A rate limit as the caller is told of it."""

    limit: int
    window_s: int
    remaining: int
    reset_s: float


@dataclass(slots=True, eq=False, repr=False)
class Call:
    door: str
    policy: Policy
    token: str | None
    read_body: Callable[[], Awaitable[Body]]
    """Not run until the caller is known, so that strangers cannot make the gateway buffer."""
    name: str = ""
    task_id: str | None = None
    idempotency_key: str | None = None
    traceparent: TraceParent | None = None
    wait_s: float | None = None
    malformed: str | None = None
    """What the door found wrong. The pipeline refuses and records it, once it knows the caller."""

    id: str = field(default_factory=lambda: os.urandom(12).hex())
    started: float = field(default_factory=time.monotonic)

    # The pipeline's steps fill in the rest. Reading one too early raises, which refuses the call.
    record: audit.AuditRecord = field(init=False)
    agent: Agent = field(init=False)
    grant: Grant = field(init=False)
    tool: Tool = field(init=False)
    arguments: Json = field(init=False)
    task: Task | None = None
    task_checked: bool = False
    held_by: str | None = None
    allowance: Allowance | None = None
    from_other_task: bool = False
    commit: Callable[[Record], Awaitable[object]] | None = None
    """Writes the record, where something else must be written in the same step."""

    # Each of these maps placeholders to their values.
    task_values: dict[str, str] | None = None
    revealed: dict[str, str] = field(default_factory=dict)
    seen: dict[str, str] = field(default_factory=dict)
    to_remember: dict[str, str] = field(default_factory=dict)

    _body: Body | Refusal | None = None

    def open_record(self, kind: audit.Kind) -> None:
        self.record = audit.AuditRecord(
            audit.FORMAT_VERSION, kind, self.id, audit.now(), self.policy.version, self.door
        )
        if self.traceparent:
            self.record.trace_id = self.traceparent.trace_id

    def join(self, task: Task | None) -> None:
        self.task = task
        if task:
            self.record.task, self.record.task_shared = task.label, task.shared

    async def body(self) -> Body:
        if self._body is None:
            try:
                self._body = await self.read_body()
            except Refusal as refusal:
                self._body = refusal
        if isinstance(self._body, Refusal):
            raise self._body
        return self._body

    async def body_as(self, shape: type[_T]) -> _T:
        try:
            return msgspec.convert((await self.body()).value, shape)
        except msgspec.ValidationError as error:
            raise Refusal(Code.ERR721, f"The body is not as this route needs: {error}.") from None


class Outcome(NamedTuple):
    call: Call
    result: bytes | Refusal
    """JSON that is fit for the caller to see, or why there is none."""
