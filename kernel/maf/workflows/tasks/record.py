"""A task's request and its stored state. The encoded field names are part of the stored format."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from maf.agent.results import describe_waits
from maf.agent.scope import Path, new_id
from maf.contracts import Failure, Json, Result, Status, Usage
from maf.errors import ConfigError
from maf.jsontext import as_text

MAX_EVENTS = 500

_ENDED = (Status.COMPLETED, Status.FAILED)
_WORKING = {Status.RUNNING, Status.WAITING_AGENT, Status.WAITING_TOOL}
STATES: dict[Status, set[Status]] = {
    Status.PENDING: {Status.RUNNING, Status.FAILED},
    Status.RUNNING: {Status.WAITING_AGENT, Status.WAITING_USER, Status.SUSPENDED, *_ENDED},
    Status.WAITING_AGENT: _WORKING | {Status.FAILED},
    Status.WAITING_TOOL: _WORKING | {Status.FAILED},
    Status.WAITING_USER: {Status.RUNNING, Status.FAILED},
    Status.SUSPENDED: {Status.RUNNING, Status.FAILED},
    Status.COMPLETED: set(),
    Status.FAILED: {Status.PENDING},
}

Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")


@dataclass(frozen=True)
class Task:
    task_type: str = "default"
    payload: Json = None
    data_use: str | None = None
    """What the data may be used for. Agents are told, but only the gateway's policy is enforced."""
    priority: Priority = "normal"
    id: str = field(default_factory=new_id)
    user: str | None = None
    """The end user, whom an orchestrator's token states to the gateway."""
    user_claims: dict[str, Json] = field(default_factory=dict)
    writes: list[str] | None = None
    """The task's scope, in place of its workflow's."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}", self.id):
            raise ConfigError("A task's id has 1 to 100 letters, digits or any of _ . : -")
        if self.priority not in PRIORITIES:
            raise ConfigError(f"A task's priority is one of {', '.join(PRIORITIES)}.")
        if len(self.task_type) > 100 or len(self.data_use or "") > 500:
            raise ConfigError("task_type has at most 100 characters, and data_use 500.")


@dataclass(frozen=True)
class Ruling:
    """A person's answer to a task's open question."""

    decision: Literal["continue", "stop"] = "continue"
    values: dict[str, Json] = field(default_factory=dict)
    """For a conflict, a value for each disputed field. For low confidence, any replacements."""
    note: str = ""
    by: str = ""
    question_id: str | None = None
    """Required when several questions are open."""


class Piece(msgspec.Struct, frozen=True):
    """One agent's output, or the task's own payload if `source` is None."""

    source: str | None
    payload: Json
    addressed: bool = False
    """True if the workflow delivers it regardless of `needs` and `shares`."""


class Work(msgspec.Struct, frozen=True):
    """The input or the output of a step."""

    task_type: str
    pieces: list[Piece]
    path: Path = ()
    wanted: tuple[str, ...] = ()
    """In a step's input: the fields that later steps need."""
    answer_format: str = ""
    is_in_ring: bool = False

    @property
    def value(self) -> Json:
        payloads = [piece.payload for piece in self.pieces]
        if len(payloads) == 1:
            return payloads[0]
        if all(isinstance(payload, dict) for payload in payloads):
            merged = {key: value for payload in payloads for key, value in payload.items()}
            if len(merged) == sum(map(len, payloads)):
                return merged
        return [{"source": piece.source, "payload": piece.payload} for piece in self.pieces]


class Entry(msgspec.Struct, frozen=True):
    """A value in the workspace."""

    writer: str
    key: str
    value: Json


class Commands(msgspec.Struct):
    """Rulings and cancellation. They are stored apart from the task, so they need no lease."""

    rulings: dict[str, Ruling] = {}
    cancel: Literal["no", "plain", "compensate"] = "no"


class Record(msgspec.Struct):
    """The stored state of a task."""

    task: Task
    workflow: str
    trace_id: str = msgspec.field(default_factory=new_id)
    started_at: float = msgspec.field(default_factory=time.time)
    queued: bool = False
    """True if the task service accepted it, and False if a program runs it directly."""
    status: Status = Status.PENDING
    has_scope: bool = False
    spent_s: float = 0
    usage: Usage = msgspec.field(default_factory=Usage)

    done: dict[str, Work] = {}
    """The results of finished steps, by step id."""
    workspace: list[Entry] = []
    handed: dict[str, list[str]] = {}
    """For each digest of an agent and a message, the ids of the steps that handed it over."""
    sessions: list[tuple[str, str]] = []

    waiting_for: list[dict[str, Json]] = []
    waiting_since: float = 0
    lease_until: float = msgspec.field(default=0, name="held_until")
    """When the lease of the process that runs it expires, or 0 if it is released."""
    failed_attempts: int = msgspec.field(default=0, name="mishaps")

    outage: Failure | None = None
    """It began at `waiting_since`, and no step has finished since."""
    may_retry: bool = False
    """It failed, and has kept its steps' results and its task at the gateway."""

    outcome: Work | None = None
    failure: Failure | None = None
    compensation: Json = None
    events: list[dict[str, Json]] = []
    event_count: int = 0

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDED

    @property
    def poll_delay_s(self) -> float:
        """The delay until the next poll, which grows the longer the task has waited."""
        return min(max((time.time() - self.waiting_since) / 10, 0.5), 30)

    def transition_to(self, status: Status) -> None:
        if status is not self.status:
            if status not in STATES[self.status]:
                raise RuntimeError(f"A task cannot go from {self.status} to {status}.")
            self.status = status
            self.add_event("task.state", status=status.value)

    def add_event(self, event_type: str, **fields: Json) -> None:
        """Append an event. `fields` may hold names and codes, but never user data."""
        self.event_count += 1
        event = {"number": self.event_count, "type": event_type, "time": time.time(), **fields}
        self.events = [*self.events[1 - MAX_EVENTS :], event]

    def result(self) -> Result:
        output = self.compensation if self.failure else self.outcome and self.outcome.value
        if self.status is Status.COMPLETED:
            summary = as_text(output)
        elif self.failure:
            summary = str(self.failure)
        elif self.status is Status.SUSPENDED:
            summary = f"It waits for an outage to end. {self.outage}"
        else:
            summary = describe_waits(self.waiting_for) if self.waiting_for else "It has not ended."
        ids = (self.task.id, self.task.id, self.trace_id)
        return Result(
            self.status, summary, output, self.failure, self.waiting_for, *ids, self.usage
        )
