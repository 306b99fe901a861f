"""The checkpoint of a session, which holds everything that another process needs to resume it.

The field names are part of the stored format.
"""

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
    """A tool call that the model asked for, and its result once there is one."""

    call: ToolCall
    key: str
    """The idempotency key. It is saved before the call is sent, so a resend has no new effect."""
    content: str | None = None
    waits: list[dict[str, Json]] = []
    """What it waits for, while it is held."""


class Run(msgspec.Struct):
    """The state of the work on one message."""

    id: str
    trace_id: str
    message: str
    from_user: bool = False
    """False for the input of a delegate or a workflow step, which contains model output."""
    question: int = 0
    """The index of the message in `Session.messages`."""
    recalled: str = ""
    iterations: int = 0
    spent_s: float = 0
    usage: Usage = msgspec.field(default_factory=Usage)
    pending: list[Pending] = []
    untraced: int = 0
    """How many of the latest messages the trace does not have yet."""
    answer: str | None = None
    rejected: str = ""
    """Why the last reply was rejected. It quotes no content, because other agents may see it."""
    failure: Failure | None = None
    waiting_for: list[dict[str, Json]] = []
    attached: str = ""
    """The message's documents, wrapped as untrusted."""
    succeeded: dict[str, bool] = {}
    """Whether each tool's last call did."""
    was_reminded: bool = False
    """Of a required tool."""
    lent: dict[str, int] = {}
    """The model calls that each sub-agent has taken from this run's."""
    forgiven: int = 0
    """The iterations before a retry. They stay counted, since each is part of its calls' keys."""
    writes: list[str] | None = None
    """The scope that the caller gave with this message."""
    scope_from: list[str] | None = None
    """The user's latest messages, until the gateway has been told the scope."""

    @property
    def iterations_used(self) -> int:
        return self.iterations + sum(self.lent.values()) - self.forgiven


class Session(msgspec.Struct):
    id: str
    user: str | None
    task_id: str
    run: Run
    state: State = State.WAITING_INPUT
    messages: list[Message] = []
    earlier: str = ""
    """A summary or notice that replaces the messages dropped from the context."""
    held: list[Pending] = []
    """Calls of earlier runs that still waited when the user went on talking."""
    active_at: float | None = None
    requests: list[str] = []
    """The user's latest messages, if a scope is derived from them."""
    personal: list[tuple[str, str]] = []
    """The personal values seen so far, so that the trace masks them wherever they recur."""
    user_claims: dict[str, Json] | None = None
    """None in a session that began without telling the gateway its user. It must go on so, since
    the gateway keeps its idempotency keys and approvals apart from any user's."""
    signed_in_as: str | None = None
    """The issuer and subject of its `user_token`. With another token, or none, a repeated call
    would be another caller's, and could run again."""

    @property
    def waiting_for(self) -> list[dict[str, Json]]:
        earlier = [wait for pending in self.held for wait in pending.waits]
        return [*earlier, *(wait for wait in self.run.waiting_for if wait not in earlier)]
