"""A call as every front door hands it to the pipeline, and the outcome that it gets back."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.audit import record as audit
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import Whole
from maf_gateway.policy.model import Agent, Grant, Policy, Tool
from maf_gateway.policy.schema.spec import LimitsSpec
from maf_gateway.stores.ledger import Change, Record
from maf_gateway.trace_context import TraceParent
from maf_gateway.upstreams.answer import Answer, Progress
from maf_gateway.upstreams.request import Framing as Framing
from maf_pii import Known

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


async def parse_body(data: bytes, limits: LimitsSpec) -> Body:
    if len(data) > limits.max_request_bytes:
        raise Refusal(Code.ERR723, f"The body is over {limits.max_request_bytes} bytes.")
    try:
        value = await bodies.work_on(len(data), jsondata.parse, data, limits.max_depth)
    except jsondata.TooDeep:
        raise Refusal(Code.ERR723, f"The body nests over {limits.max_depth} levels.") from None
    except jsondata.NotJson as error:
        raise Refusal(Code.ERR721, f"The body must be JSON in UTF-8. {error}.") from None
    return Body(value, len(data))


async def _gone() -> Body:
    raise Refusal(Code.ERR721, "The call has ended.")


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
    approval_token: str | None = None
    traceparent: TraceParent | None = None
    parent: str | None = None
    """The call that this one is a step or a snapshot of."""
    wait_s: float | None = None
    max_wait_s: float = math.inf
    framing: Framing | None = None
    """Set by the proxy, which keeps a request's form and shows a tool's failures as they are."""
    sink: Callable[[bytes], Awaitable[bool]] | None = None
    """Sends an event on at once, and returns False if the caller has left."""
    on_progress: Progress | None = None
    malformed: str | None = None
    """What the door found wrong. The pipeline refuses and records it, once it knows the caller."""

    id: str = field(default_factory=audit.new_id)
    started: float = field(default_factory=time.monotonic)

    # The pipeline's steps fill in the rest. Reading one too early raises, which refuses the call.
    record: audit.AuditRecord = field(init=False)
    agent: Agent = field(init=False)
    grant: Grant = field(init=False)
    tool: Tool = field(init=False)
    arguments: Json = field(init=False)
    crowded: bool = False
    task: Task | None = None
    task_checked: bool = False
    held_by: str | None = None
    untrusted: Mapping[str, Whole] = field(default_factory=dict)
    """The values that no trusted source gave, by where they stand in the arguments."""
    allowance: Allowance | None = None
    from_other_task: bool = False
    awaits: str | None = None
    """The pending approval that holds this very call."""
    on_event: Callable[[Answer], Awaitable[bool]] | None = None
    answer: Answer | None = None
    """Unmasked: a door reads its status and media type, and never its body."""
    has_steps: bool = False
    recorded: bool = False
    changes: tuple[Change, ...] = ()
    """Written with the record."""
    commit: Callable[[Record, Sequence[Change]], Awaitable[object]] | None = None
    """Writes the record and the changes, where a claim must be settled in the same step."""

    # Each of these maps placeholders to their values.
    task_values: dict[str, str] | None = None
    revealed: dict[str, str] = field(default_factory=dict)
    seen: dict[str, str] = field(default_factory=dict)
    found: dict[str, str] = field(default_factory=dict)
    to_remember: dict[str, str] = field(default_factory=dict)
    known: tuple[Mapping[str, str], Known] | None = None
    """The values last searched for, and their index, which each event of a stream uses again."""

    _body: Body | Refusal | None = None

    def open_record(self, kind: audit.Kind) -> None:
        self.record = audit.AuditRecord(
            audit.FORMAT_VERSION, kind, self.id, audit.now(), self.policy.version, self.door
        )
        self.record.parent = self.parent
        if self.traceparent:
            self.record.trace_id = self.traceparent.trace_id

    def start_over(self, policy: Policy) -> None:
        """Forget what the steps found, since policy and state may have changed meanwhile."""
        self.policy = policy
        self.open_record(self.record.kind)
        self.task_checked = False
        self.held_by = self.allowance = self.awaits = self.commit = self.task_values = None
        self.revealed, self.untrusted = {}, {}

    def end(self) -> None:
        """These refer back to the call, and would keep all its data until the next collection."""
        self.commit = self.sink = self.on_event = self.on_progress = None
        self.read_body = _gone

    def inner(self, door: str, tool: str, arguments: bytes) -> Call:
        """A call that the gateway makes in the course of this one."""

        async def read_body() -> Body:
            return await parse_body(arguments, self.policy.limits)

        call = Call(door, self.policy, self.token, read_body, tool, self.task_id)
        call.seen = self.seen | self.found
        call.traceparent, call.parent = (
            self.traceparent and self.traceparent.within(self.id),
            self.id,
        )
        return call

    async def keep_step(self) -> None:
        """Let other calls catch up: a step that many run back to back stays in the CPU's cache."""
        if self.crowded:
            await asyncio.sleep(0)

    @property
    def wait_left_s(self) -> float:
        wait_s = min(self.wait_s or 0, self.max_wait_s)
        return max(self.started + wait_s - time.monotonic(), 0)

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
