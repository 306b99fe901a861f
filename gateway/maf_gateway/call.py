"""A call as every API hands it to the pipeline, and the outcome that it gets back."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from maf_gateway.admission.tickets import current_ticket
from maf_gateway.audit import record as audit
from maf_gateway.bodies import Body, parse_body
from maf_gateway.claim import ClaimAttempt
from maf_gateway.errors import Code, Decision, Refusal
from maf_gateway.findings import Allowance, Clearance, Hold, SharedClaim, TraceEntry
from maf_gateway.jsondata import Json
from maf_gateway.masking import Masked, PersonalValues
from maf_gateway.model_api import Prompt, Reply
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.model import Agent, Grant, Policy, Tool
from maf_gateway.principal import ANONYMOUS, Principal, StoredCaller, Task, User, scope_of_day
from maf_gateway.shown_head import ShownHead
from maf_gateway.stores.ledger import Change, Record
from maf_gateway.tokens import Refs, UserClaims
from maf_gateway.trace_context import TraceParent
from maf_gateway.upstreams.answer import Answer, Progress
from maf_gateway.upstreams.mcp.exchange import Ask
from maf_gateway.upstreams.request import Framing

_T = TypeVar("_T")

_LARGE_RESULT_BYTES = 2**20

SMALL_BODY_BYTES = 8 * 1024
"""A call that is refused before its body is read has a body up to this size read for the audit."""

Sender = Callable[[], Awaitable[Answer]]


class Kind(StrEnum):
    TOOL = "tool call"
    STEP = "skill step"
    MODEL = "model call"
    HANDOFF = "hand-off"
    SNAPSHOT = "snapshot"
    LOOKUP = "lookup"
    UNDO = "undo"
    ACTION = "action"
    """An operator's or orchestrator's request, which an admin service handles."""


_RECORD_KINDS: dict[Kind, audit.Kind] = {
    Kind.MODEL: "model",
    Kind.HANDOFF: "message",
    Kind.ACTION: "action",
}
INNER_APIS = {
    Kind.STEP: "skill",
    Kind.SNAPSHOT: "snapshot",
    Kind.LOOKUP: "lookup",
    Kind.UNDO: "rollback",
}
APPROVED_RUN_API = "approval"


@dataclass(slots=True, eq=False, repr=False)
class Call:
    kind: Kind
    api: str
    policy: Policy
    token: str | None
    read_body: Callable[[], Awaitable[Body]]
    """Not run until the caller is known, so that strangers cannot make the gateway buffer."""
    name: str = ""
    task_id: str | None = None
    body_bytes: int | None = 0
    """The size that the request declares for its body, if it declares one."""
    read_name: Callable[[], Awaitable[str | None]] | None = None
    """Finds the name in a body that has it, at far less cost than parsing the body."""
    user_token: str | None = None
    idempotency_key: str | None = None
    approval_token: str | None = None
    stored_caller: StoredCaller | None = None
    """Takes the place of `token` in a call that the gateway makes after its approval."""
    traceparent: TraceParent | None = None
    parent: Call | None = None
    """The call that this one is a step, a snapshot, a lookup or an undo of."""
    undoes: str | None = None
    confirms: Callable[[], Awaitable[bool]] | None = None
    """Says whether a lookup's result vouches for the value that was looked up."""
    wait_s: float | None = None
    max_wait_s: float = math.inf
    framing: Framing | None = None
    """Set by the proxy, which keeps a request's form and shows a tool's failures as they are."""
    read_prompt: Callable[[Json], Prompt] | None = None
    sink: Callable[[bytes], Awaitable[bool]] | None = None
    """Sends an event on at once, and returns False if the caller has left."""
    on_progress: Progress | None = None
    ask: Ask | None = None
    to_client: Callable[[Json], Awaitable[bool]] | None = None
    """Tells a caller that can run a tool to do so. False if it has left."""
    """Puts a tool's question, once it is checked, to the caller's user."""
    elicitation_modes: tuple[str, ...] = ()
    continues: Call | None = None
    """The call that this one is a question or an answer in."""
    malformed: str | None = None
    """What the API found wrong. The pipeline refuses and records it, once it knows the caller."""
    id: str = field(default_factory=audit.new_id)
    started: float = field(default_factory=time.monotonic)

    # What the checks find, in their order. Reading one too early raises, which refuses the call.
    principal: Principal = ANONYMOUS
    agent: Agent = ANONYMOUS.agent
    task: Task | None = None
    user: User | None = None
    owner: str = ""
    """These four are the principal's, and `act_as` alone sets them."""
    token_refs: Refs = ()
    """What a revocation of the caller's tokens would name."""
    signed_in: UserClaims | None = None
    """What `user_token` says, once it is verified."""
    task_checked: bool = False
    prompt: Prompt = field(init=False)
    tool: Tool = field(init=False)
    grant: Grant = field(init=False)
    arguments: Json = field(init=False)
    from_links: frozenset[str] = frozenset()
    """Arguments that the schema lacks, and that the tool itself gave in a link."""
    sent_as: str | None = None
    """The form of a proxied body, where the caller chose it."""
    uploads: Mapping[str, bytes] | None = None
    """Where the body may hold files: the content of the binary ones, by SHA-256."""
    scan: Masked = field(init=False)
    holds: tuple[Hold, ...] = ()
    has_confirmed: bool = False
    reply: Reply = field(init=False)
    send: Sender | None = None
    shared_claim: SharedClaim | None = None
    attempt: ClaimAttempt | None = None
    clearance: Clearance | None = None
    allowance: Allowance | None = None
    snapshot: bytes | None = None
    sent: bool = False
    """This call, or one of its steps or its snapshot, was handed to an upstream."""
    answer: Answer | None = None
    """Unmasked: an API reads its status and media type, and never its body."""
    reply_headers: Mapping[str, str] | None = None
    """Those of a model's provider."""
    stream_error: Exception | None = None
    result: Body = field(init=False)
    result_scan: Masked | None = None
    head_scan: Masked | None = None
    shown_head: ShownHead | None = None
    output: bytes = b"null"
    """JSON that is fit for the caller to see."""

    # What the pipeline and the request handler keep.
    pii: PersonalValues = field(default_factory=PersonalValues)
    on_stream: Callable[[], Awaitable[bool]] | None = None
    """Runs when a model's stream has begun, and says whether to read it."""
    on_event: Callable[[Answer], Awaitable[bool]] | None = None
    on_question: Ask | None = None
    cleanups: list[Callable[[], Awaitable[object]]] = field(default_factory=list)
    """Locks and quotas are released by these, newest first, once the upstream has answered."""
    check: str = ""
    budgets: dict[tuple[str, bool], Budget] = field(default_factory=dict)
    trace: list[TraceEntry] | None = None
    """Kept for `explain`, and shared with inner calls."""
    record: audit.AuditRecord = field(init=False)
    recorded: bool = False
    only_counted: bool = False
    commit: Callable[[Record, Sequence[Change]], Awaitable[object]] | None = None
    """Writes the record, where a claim must be settled in the same step."""
    _body: Body | Refusal | None = None

    @property
    def elapsed_ms(self) -> float:
        return int((time.monotonic() - self.started) * 1e6) / 1000

    @property
    def has_left(self) -> bool:
        """The caller has closed its connection, and so will get no reply."""
        return current_ticket().has_left

    @property
    def has_large_unread_body(self) -> bool:
        return self._body is None and (
            self.body_bytes is None or self.body_bytes > SMALL_BODY_BYTES
        )

    @property
    def placeholder_scope(self) -> str:
        """Without a task, a value keeps its placeholder for one agent and one day."""
        task, record = self.task, self.record
        # A text must get the same vector whoever embeds it, and whenever.
        if self.kind is Kind.MODEL and hasattr(self, "prompt") and self.prompt.is_embedding:
            return f"embeddings/{self.name}"
        return task.key if task else scope_of_day(self.owner or record.agent, record.time)

    @property
    def outermost(self) -> Call:
        return self.parent.outermost if self.parent else self

    @property
    def wait_left_s(self) -> float:
        wait_s = min(self.wait_s or 0, self.max_wait_s)
        return max(self.started + wait_s - time.monotonic(), 0)

    def open_record(self) -> None:
        kind = _RECORD_KINDS.get(self.kind, "call")
        self.record = audit.AuditRecord(
            audit.FORMAT_VERSION, kind, self.id, audit.now(), self.policy.version, self.api
        )
        if self.traceparent:
            self.record.trace_id = self.traceparent.trace_id
        if self.parent:
            self.record.parent, self.record.undoes = self.parent.id, self.undoes
            self.act_as(self.principal)

    def act_as(self, principal: Principal) -> None:
        self.principal, record = principal, self.record
        self.agent, self.task, _, self.user = principal
        self.owner = principal.owner
        record.agent, record.operator = principal.agent.name or record.agent, principal.operator
        if task := principal.task:
            record.task, record.task_shared = task.label, task.shared
        if user := principal.user:
            record.user, record.user_key = user.label, None if user.label == user.id else user.key

    def note(self, finding: str, *at: str | int, verdict: Decision = "allow") -> None:
        """Add to the trace. `at` is the key in the policy that the finding rests on."""
        if self.trace is not None:
            self.trace.append(TraceEntry(self.id, self.label, self.check, verdict, finding, at))

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}" if self.parent else ""

    def start_over(self, policy: Policy) -> None:
        """Forget what the checks found, since policy and state may have changed meanwhile."""
        self.policy, self.task_checked, self.holds = policy, False, ()
        self.attempt = self.clearance = self.allowance = self.answer = self.commit = None
        self.shared_claim, self.from_links = None, frozenset()
        self.pii.start_over()
        self.budgets.clear()
        # The record keeps the time at which the call arrived, from which its duration counts.
        arrived = self.record.time
        self.open_record()
        self.record.time = arrived

    def drop_scans(self) -> list[Json]:
        """Hundreds of calls may wait for the ledger at once, and need none of this any more.

        Returns a large result, for the caller to free.
        """
        self.result_scan = self.head_scan = self.pii.index = None
        self.budgets.clear()
        del self.scan
        if not (result := getattr(self, "result", None)):
            return []
        del self.result
        if not self.answer or result.size < _LARGE_RESULT_BYTES:
            return []
        self.answer = replace(self.answer, value=msgspec.UNSET)
        if self.attempt and self.attempt.answer:
            self.attempt.answer = replace(self.attempt.answer, value=msgspec.UNSET)
        return [result.value]

    def end(self) -> None:
        """These refer back to the call, and would keep all its data until the next collection."""
        self.commit = self.sink = self.send = self.on_event = self.on_progress = None
        self.stream_error = self.read_name = self.read_prompt = self.on_stream = self.uploads = None
        self.ask = self.on_question = self.confirms = self.to_client = None
        self.read_body = _ended

    def inner(self, kind: Kind, tool: str, arguments: bytes) -> Call:
        """A call that the gateway makes in the course of this one."""
        read_body = partial(parse_body, arguments, self.policy.limits)
        call = Call(kind, INNER_APIS[kind], self.policy, self.token, read_body, tool, self.task_id)
        call.parent, call.principal, call.trace = self, self.principal, self.trace
        call.stored_caller, call.user_token = self.stored_caller, self.user_token
        call.token_refs, call.signed_in = self.token_refs, self.signed_in
        call.traceparent = self.traceparent and self.traceparent.within(self.id)
        call.pii.known = self.pii.known | self.pii.in_result
        call.pii.traces_task = self.pii.traces_task
        return call

    def part(self, action: str, body: Body | None = None) -> Call:
        """A copy for a message in the course of this call, with its own findings and record."""
        part = copy.copy(self)
        part.continues, part.holds, part.budgets, part.task_checked = self, (), {}, False
        part.pii, part._body = copy.copy(self.pii), body or self._body
        part.pii.in_result = {}
        part.record = replace(self.record, kind="stream", action=action, decision="allow")
        part.record.time, part.record.matched, part.record.checks = audit.now(), None, None
        return part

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


async def _ended() -> Body:
    raise Refusal(Code.ERR721, "The call has ended.")


class Outcome(NamedTuple):
    call: Call
    result: bytes | Refusal
    """JSON that is fit for the caller to see, or why there is none."""
