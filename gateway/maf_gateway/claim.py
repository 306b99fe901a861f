"""A claim as the ledger keeps it, and one call's attempt to take it."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from maf_gateway.errors import Code, Refusal
from maf_gateway.stores.ledger import Ledger
from maf_gateway.upstreams.answer import Answer, TransportError

KEY_KEPT_S = 86400
RETRY_WINDOW_S = 60


Delivered = Literal["final", "told_to_retry", "lost"]


class Delivery(msgspec.Struct, frozen=True, array_like=True):
    """What became of the reply that carried the outcome of a write with no key."""

    state: Delivered
    time: float
    replica: str
    latest: bytes | None
    """The agent's latest call to this tool in this task, at that time."""
    retry_after: float

    @property
    def window_end(self) -> float:
        return self.time + self.retry_after + RETRY_WINDOW_S


class Claim(msgspec.Struct, frozen=True):
    state: Literal["running", "done", "unknown", "paused", "released"]
    call_id: str
    arguments: str
    task: str | None
    upstream_key: str
    owner: str
    deadline: float
    idempotent: bool
    definition: str
    answer: Answer | None = None
    latest: bytes | None = None
    """What release 0.1.0 kept in place of `delivery`: the agent's latest call to this tool."""
    charged: bool = False
    """A paused skill has paid its rate limits and budgets."""
    started: float = 0
    delivery: Delivery | None = None

    @property
    def is_stand_in(self) -> bool:
        """It replaces an unreadable claim, and so must match any arguments and any task."""
        return not self.arguments

    @property
    def in_doubt(self) -> bool:
        """For a claim that does not still run: its call may or may not have had an effect."""
        return self.state == "unknown" or (self.state == "running" and not self.idempotent)

    async def still_runs(self, ledger: Ledger, now: float) -> bool:
        in_time = self.state == "running" and now < self.deadline
        return in_time and await ledger.is_running(self.owner)


@dataclass(slots=True, eq=False)
class ClaimAttempt:
    """A per-process lock on an idempotency key, and one call's progress toward its claim."""

    key: str
    call_id: str
    arguments: str
    keyed: bool
    upstream_key: str
    kept_s: float
    task: str | None = None
    arrived: float = 0
    latest_key: str | None = None
    """None for a read, an undo, and the gateway's own run of an approved call."""
    as_spelled: str | None = None
    spelled_key: str | None = None
    """`arguments` and `key` as release 0.1.0 made them, where those differ."""
    undoing: bool = False
    is_shared: bool = False
    """The claim belongs to an approved call, which every repeat joins whatever its key."""
    own: ClaimAttempt | None = None
    """The attempt for such a repeat's own key, which gets a copy of the outcome."""
    renews: bool = False
    """A replay starts `kept_s` afresh."""

    found: bytes | None = None
    displaced: Claim | None = None
    """Another task's ended claim, which this one takes the place of."""
    gave_up_on: str | None = None
    """The running call that this one stopped waiting for."""
    claim: Claim | None = None
    sealed: bytes | None = None
    listed: bytes | None = None
    answer: Answer | None = None
    sending: bool = False
    resumed: bool = False
    paused: bool = False
    charged: bool = False
    from_other_task: bool = False
    """The answer that is replayed was given in another task."""
    delivered: Delivered = "final"
    retry_after: float = 0
    over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_blind(self) -> bool:
        """True if a later call may have no key to show that it repeats this one."""
        return (self.is_shared or not self.keyed) and self.latest_key is not None

    def is_unknown(self, answer: Answer, idempotent: bool) -> bool:
        # A rollback must get to its end, so an undo's 5xx is left for an operator to resolve.
        doubted = answer.in_doubt or (self.undoing and answer.failed and not answer.left_no_trace)
        return doubted and not idempotent

    def ended(self, claim: Claim) -> Claim:
        if self.paused:
            return replace(claim, state="paused", charged=self.charged)
        answer = self.answer or Answer(
            error=TransportError.CUT_OFF if self.sending else TransportError.UNREACHABLE
        )
        if self.is_unknown(answer, claim.idempotent):
            return replace(claim, state="unknown")
        refused_undo = self.undoing and answer.status // 100 == 4
        if refused_undo or answer.may_run_again(claim.idempotent):
            return replace(claim, state="released")
        return replace(claim, state="done", answer=replace(answer, value=msgspec.UNSET))

    def expiry(self, ended: Claim, now: float) -> float | None:
        if ended.state == "unknown":
            return None
        return now + self.kept_s if self.keyed or self.paused or self.is_blind else now


def undone_key(call_id: str) -> str:
    """Set once a rollback has undone the call, whose result must then not be replayed."""
    return f"undone/{call_id}"


def outcome_unknown(first_call: str, *, alert: bool = False) -> Refusal:
    detail = (
        "The call may or may not have taken effect. It will not be sent again until an operator "
        "resolves it. Do not repeat it in another form."
    )
    return Refusal(Code.ERR734, detail, alert=alert, first_call_id=first_call)
