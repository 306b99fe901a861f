"""A session as it is checkpointed: all that another process needs to go on with it."""

from __future__ import annotations

from enum import StrEnum

import msgspec

from maf.contracts import Failure, Json, Message, ToolCall, Usage


class State(StrEnum):
    WAITING_INPUT = "WAITING_INPUT"
    PLANNING = "PLANNING"
    EXECUTING = "EXECUTING"
    OBSERVING = "OBSERVING"
    FINALIZING = "FINALIZING"


class Pending(msgspec.Struct):
    call: ToolCall
    key: str
    """Fixed before the call is sent, so that sending it again cannot repeat its effect."""
    content: str | None = None


class Run(msgspec.Struct):
    """One message, and the work on it."""

    id: str
    trace_id: str
    message: str
    from_user: bool = False
    """False for a briefing, which holds what models wrote."""
    question: int = 0
    """Where the message stands in the conversation."""
    recalled: str = ""
    iterations: int = 0
    spent_s: float = 0
    usage: Usage = msgspec.field(default_factory=Usage)
    pending: list[Pending] = []
    untraced: int = 0
    answer: str | None = None
    rejected: str = ""
    """Why the last reply was no answer. It quotes nothing, since other agents may be told."""
    failure: Failure | None = None
    waiting_for: list[dict[str, Json]] = []


class Session(msgspec.Struct):
    id: str
    user: str | None
    task_id: str
    run: Run
    state: State = State.WAITING_INPUT
    messages: list[Message] = []
    earlier: str = ""
    """Stands for the messages that were dropped."""
    personal: list[tuple[str, str]] = []
    """The personal values seen so far, so that the trace masks them wherever they come again."""
