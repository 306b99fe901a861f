"""A task, as it is asked for and as it is stored."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from maf.agent.live import describe
from maf.agent.scope import Path, new_id
from maf.contracts import Failure, Json, Result, Status, Usage
from maf.errors import ConfigError
from maf.jsontext import as_text

MAX_EVENTS = 500

_WORKING = {Status.RUNNING, Status.WAITING_AGENT, Status.WAITING_TOOL}
STATES: dict[Status, set[Status]] = {
    Status.PENDING: {Status.RUNNING, Status.FAILED},
    Status.RUNNING: {Status.WAITING_AGENT, Status.WAITING_USER, Status.COMPLETED, Status.FAILED},
    Status.WAITING_AGENT: _WORKING | {Status.FAILED},
    Status.WAITING_TOOL: _WORKING | {Status.FAILED},
    Status.WAITING_USER: {Status.RUNNING, Status.FAILED},
    Status.COMPLETED: set(),
    Status.FAILED: set(),
}

Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")


@dataclass(frozen=True)
class Task:
    task_type: str = "default"
    payload: Json = None
    data_use: str | None = None
    """What the data may be used for. Every agent is told; the gateway's policy is what binds."""
    priority: Priority = "normal"
    id: str = field(default_factory=new_id)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}", self.id):
            raise ConfigError("A task's id has 1 to 100 letters, digits or any of _ . : -")
        if self.priority not in PRIORITIES:
            raise ConfigError(f"A task's priority is one of {', '.join(PRIORITIES)}.")
        if len(self.task_type) > 100 or len(self.data_use or "") > 500:
            raise ConfigError("task_type has at most 100 characters, and data_use 500.")


@dataclass(frozen=True)
class Ruling:
    decision: Literal["continue", "stop"] = "continue"
    values: dict[str, Json] = field(default_factory=dict)
    """For a conflict, the value of each field in dispute. For a doubt, any to replace."""
    note: str = ""
    by: str = ""
    question_id: str | None = None
    """Needed when several questions are open."""


class Piece(msgspec.Struct, frozen=True):
    """Something that one agent said, or with no source, that the task's author did."""

    source: str | None
    payload: Json
    addressed: bool = False
    """Its shape sends it to this reader, whatever `needs` and `shares` say."""


class Work(msgspec.Struct, frozen=True):
    task_type: str
    pieces: list[Piece]
    path: Path = ()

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


class Orders(msgspec.Struct):
    """What people have said. It is stored apart, so that they need not wait for the worker."""

    rulings: dict[str, Ruling] = {}
    cancel: Literal["no", "plain", "compensate"] = "no"


class Record(msgspec.Struct):
    task: Task
    workflow: str
    trace_id: str = msgspec.field(default_factory=new_id)
    started_at: float = msgspec.field(default_factory=time.time)
    queued: bool = False
    """The service took it, and not a program that runs it itself."""
    status: Status = Status.PENDING
    spent_s: float = 0
    usage: Usage = msgspec.field(default_factory=Usage)

    done: dict[str, Work] = {}
    workspace: list[Entry] = []
    handed: dict[str, list[str]] = {}
    """The places at which each agent was handed each message."""
    sessions: list[tuple[str, str]] = []

    waiting_for: list[dict[str, Json]] = []
    waiting_since: float = 0
    held_until: float = 0
    """The lease of the process that works on it."""
    mishaps: int = 0

    outcome: Work | None = None
    failure: Failure | None = None
    compensation: Json = None
    events: list[dict[str, Json]] = []
    event_count: int = 0

    @property
    def has_ended(self) -> bool:
        return not STATES[self.status]

    @property
    def next_look_s(self) -> float:
        """The longer a person has taken, the less often it is worth asking."""
        return min(max((time.time() - self.waiting_since) / 10, 0.5), 30)

    def move(self, status: Status) -> None:
        if status is not self.status:
            if status not in STATES[self.status]:
                raise RuntimeError(f"A task cannot go from {self.status} to {status}.")
            self.status = status
            self.note("task.state", status=status.value)

    def note(self, event_type: str, **facts: Json) -> None:
        """`facts` are names and codes, never data."""
        self.event_count += 1
        event = {"number": self.event_count, "type": event_type, "time": time.time(), **facts}
        self.events = [*self.events[1 - MAX_EVENTS :], event]

    def result(self) -> Result:
        output = self.compensation if self.failure else self.outcome and self.outcome.value
        if self.status is Status.COMPLETED:
            summary = as_text(output)
        elif self.failure:
            summary = str(self.failure)
        else:
            summary = describe(self.waiting_for) if self.waiting_for else "It has not ended."
        ids = (self.task.id, self.task.id, self.trace_id)
        return Result(
            self.status, summary, output, self.failure, self.waiting_for, *ids, self.usage
        )
