"""Approvals, as the ledger keeps them.

    pending ─┬─ approved ── spent, in the step that claims the call
             ├─ rejected
             └─ withdrawn, by its agent

One that is pending or approved is expired once its time is up, or its tool has changed.
One that was sealed with a secret that is no longer listed is unreadable, and approves nothing.
With `after_approval: run`, approving also queues its `Run`, whose outcome is then set once.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.admission.tickets import pause
from maf_gateway.audit.origins import Origin
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.keys import Unreadable
from maf_gateway.masking import PassedPlaceholder, RestoredValue
from maf_gateway.policy.model import Policy
from maf_gateway.principal import Task, User
from maf_gateway.state.revocations import Revocations
from maf_gateway.state.tasks import CLOSED_FOR_S, Tasks
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed
from maf_gateway.tokens import Refs

Status = Literal["pending", "approved", "rejected", "spent", "expired", "withdrawn"]
RunOutcome = Literal["queued", "succeeded", "failed", "unknown", "held"]

_ID = re.compile(r"[0-9a-f]{28}")
_QUEUES = "approval-queue/"
_KEPT_AFTER_S = 86400
_POLL_S = 0.1


class Run(msgspec.Struct, frozen=True):
    """The call that the gateway makes after approval: the held one, or the skill around it."""

    tool: str
    binding: str
    claim: str
    upstream_key: str
    is_for_step: bool
    outcome: RunOutcome | None = None
    """None until it is approved."""
    code: str | None = None
    call_id: str | None = None
    token_refs: Refs = ()
    """It runs on the authority of the tokens that asked for it, and ends if one is revoked."""


class HeldBy(msgspec.Struct, frozen=True):
    mechanism: str
    reason: str | None
    rule: str | None


class Approval(msgspec.Struct, frozen=True):
    id: str
    binding: str
    """The fingerprint of owner, task, tool, the tool's definition, the arguments and their form."""
    call_id: str
    agent: str
    level: int
    task: Task | None
    tool: str
    definition: str
    reason: str
    rule: str | None
    impact: float | None
    impact_so_far: float
    created_at: float
    expires_at: float
    kept_until: float
    state: Status = "pending"
    approved_by: tuple[str, ...] = ()
    rejected_by: str | None = None
    rejection: str | None = None
    """The reason, masked for the agent."""
    origins: tuple[Origin, ...] = ()
    sent_as: str | None = None
    run: Run | None = None
    user: User | None = None
    approver_aliases: tuple[str, ...] = ()
    """All that identifies those in `approved_by`, so that nobody counts twice."""
    held_by: tuple[HeldBy, ...] = ()
    follows: str | None = None
    """The approval that the same call has already spent."""
    expiry: str | None = None
    """Why it expired, once that is stored."""

    @property
    def is_queued(self) -> bool:
        return self.run is not None and self.run.outcome == "queued"

    @property
    def subject(self) -> dict[str, str | None]:
        """What its events say of it."""
        task = self.task.label if self.task else None
        said = {"approval_id": self.id, "agent": self.agent, "task": task, "tool": self.tool}
        return said | ({"user": self.user.label} if self.user else {})

    def status(self, policy: Policy, now: float) -> Status:
        if self.state not in ("pending", "approved"):
            return self.state
        tool = policy.tools.get(self.tool)
        lasts = tool and tool.definition == self.definition and now < self.expires_at
        return self.state if lasts else "expired"

    def expired(self, why: str) -> Approval:
        """One that has already ended stays as it is."""
        is_open = self.state in ("pending", "approved")
        return replace(self, state="expired", expiry=why) if is_open else self

    def why_expired(self, policy: Policy, now: float) -> str:
        tool = policy.tools.get(self.tool)
        if self.state == "expired":
            return self.expiry or "its time ran out, or its tool changed"
        if now >= self.expires_at:
            was_given = self.state == "approved"
            return "the agent did not use it in time" if was_given else "nobody decided in time"
        if not (tool and tool.definition == self.definition):
            return "its tool was changed in the policy, or removed from it"
        return "its task was closed"


class HeldArguments(msgspec.Struct, frozen=True):
    exact: bytes
    """With placeholders where values will be restored, so that no secret is shown."""
    masked: bytes
    values: dict[str, str]
    restored: Sequence[RestoredValue] = ()
    placeholders: Sequence[PassedPlaceholder] = ()


class Found(NamedTuple):
    approval: Approval
    sealed: bytes


class Queue(NamedTuple):
    """One owner's recent approvals. All that are pending or approved are among them."""

    key: str
    stored: bytes | None
    ids: list[str]


class Approvals:
    def __init__(self, stores: Stores, tasks: Tasks, revocations: Revocations) -> None:
        self._ledger, self._clock, self._tasks = stores.ledger, stores.clock, tasks
        self._fingerprints, self._revocations = stores.fingerprints, revocations
        self._voided_for: tuple[str, int] | None = None
        self._approvals = Sealed(stores.ledger, stores.keyring, Approval)
        self._arguments = Sealed(stores.ledger, stores.keyring, HeldArguments)

    def binding(self, call: Call) -> str:
        task, tool = call.task.key if call.task else "", call.tool
        names = (call.owner, task, tool.name, tool.definition + (call.sent_as or ""))
        # An approval that resumes a skill is for that call of the skill, and for no other call.
        is_resumed = call.parent and call.outermost.tool.runs_after_approval
        within = [self.binding(call.outermost)] if is_resumed else []
        return self._fingerprints.of(
            "approval", *names, *within, data=jsondata.encode_sorted(call.arguments)
        )

    async def get(self, approval_id: str) -> Found | None:
        key = f"approval/{approval_id}"
        sealed = await self._ledger.get(key) if _ID.fullmatch(approval_id) else None
        approval = self._approvals.open(key, sealed)
        return Found(approval, sealed) if approval and sealed else None

    async def require(self, approval_id: str) -> Found:
        try:
            if found := await self.get(approval_id):
                return found
        except Unreadable as error:
            raise unreadable_approval(error) from None
        raise no_such_approval()

    async def latest_for(self, binding: str) -> Found | None:
        approval_id = await self._ledger.get(f"held/{binding}")
        return await self.get(approval_id.decode()) if approval_id else None

    async def latest_to_run(self, binding: str) -> Found | None:
        """The approval that lets the gateway make this call. A skill's may be for a step."""
        return await self.latest_for(f"run/{binding}")

    async def arguments(self, approval: Approval) -> HeldArguments:
        if held := await self._arguments.get(f"approval-arguments/{approval.id}"):
            return held
        raise no_such_approval()

    async def queue_of(self, owner: str) -> Queue:
        key = _QUEUES + self._fingerprints.of("queue", owner)
        stored = await self._ledger.get(key)
        return Queue(key, stored, stored.decode().split() if stored else [])

    async def all_queued(self) -> AsyncIterator[str]:
        async for _, stored in self._ledger.scan(_QUEUES):
            for approval_id in stored.decode().split():
                yield approval_id

    async def many(self, ids: Sequence[str]) -> dict[str, Approval | Unreadable]:
        """Those that still exist, by id."""
        entries = await asyncio.gather(*map(self._entry, ids))
        return {name: entry for name, entry in zip(ids, entries, strict=True) if entry}

    async def statuses(self, policy: Policy, ids: Sequence[str]) -> dict[str, str]:
        return {
            name: await self.status(policy, entry) if isinstance(entry, Approval) else "unreadable"
            for name, entry in (await self.many(ids)).items()
        }

    async def _entry(self, approval_id: str) -> Approval | Unreadable | None:
        try:
            found = await self.get(approval_id)
        except Unreadable as error:
            return error
        return found.approval if found else None

    async def status(self, policy: Policy, approval: Approval) -> Status:
        """An approval also expires with its task."""
        status, task = approval.status(policy, self._clock.time()), approval.task
        is_open = status in ("pending", "approved")
        return "expired" if is_open and task and await self._tasks.was_closed(task) else status

    async def wait(
        self, call: Call, approval_id: str, gives_up: Callable[[], bool], *, for_run: bool = False
    ) -> Approval | None:
        """Until it is decided, and with `for_run` has been run, or the caller's time is up."""
        while found := await self.get(approval_id):
            approval = found.approval
            is_pending = await self.status(call.policy, approval) == "pending"
            is_open = is_pending or (for_run and approval.is_queued)
            is_revoked = self._revocations.covering(call.token_refs)
            if not (is_open and call.wait_left_s) or is_revoked or gives_up():
                return approval
            await pause(min(call.wait_left_s, _POLL_S))
        return None

    async def with_room(self, policy: Policy, queue: Queue) -> Queue | None:
        """A long queue loses the approvals that have ended. None if too many are still pending."""
        if len(queue.ids) < (most := policy.approvals.max_pending):
            return queue
        statuses = await self.statuses(policy, queue.ids)
        # An unreadable one takes no room, but is kept in case its secret is listed again.
        kept = ("pending", "approved", "unreadable")
        ids = [name for name, status in statuses.items() if status in kept]
        return queue._replace(ids=ids) if list(statuses.values()).count("pending") < most else None

    async def void_changed(self, policy: Policy) -> None:
        """So that putting a tool back as it was does not revive its approvals.

        A run that a revoked token asked for expires too, so that nobody is asked to approve it.
        """
        if (seen := (policy.version, self._revocations.count)) == self._voided_for:
            return
        async for approval_id in self.all_queued():
            found = None
            with suppress(Unreadable):
                found = await self.get(approval_id)
            if found and (why := self._why_void(policy, found.approval)):
                await self._ledger.commit(None, [self.changing(found, found.approval.expired(why))])
        self._voided_for = seen

    def _why_void(self, policy: Policy, approval: Approval) -> str | None:
        now, run = self._clock.time(), approval.run
        if approval.state not in ("pending", "approved"):
            return None
        if run and self._revocations.covering(run.token_refs):
            return "the token that asked for it was revoked"
        return (
            approval.why_expired(policy, now) if approval.status(policy, now) == "expired" else None
        )

    def new(
        self, call: Call, binding: str, reason: str, so_far: float, origins: Sequence[Origin]
    ) -> Approval:
        now, settings = self._clock.time(), call.policy.approvals
        # Ids sort by age.
        approval_id = f"{int(now * 1000):012x}{os.urandom(8).hex()}"
        return Approval(
            id=approval_id,
            binding=binding,
            call_id=call.id,
            agent=call.agent.name,
            level=call.agent.level,
            task=call.task,
            tool=call.tool.name,
            definition=call.tool.definition,
            reason=reason,
            rule=next((hold.rule for hold in call.holds if hold.rule), None),
            impact=call.record.impact,
            impact_so_far=so_far,
            created_at=now,
            expires_at=now + settings.ttl_s,
            kept_until=now + settings.ttl_s + settings.token_ttl_s + _KEPT_AFTER_S,
            origins=tuple(origins),
            sent_as=call.sent_as,
            run=self._run_for(call, approval_id, binding),
            user=call.user,
        )

    def _run_for(self, held: Call, approval_id: str, binding: str) -> Run | None:
        call, is_for_step = held.outermost, held.parent is not None
        if not call.tool.runs_after_approval:
            return None
        # The run uses up the agent's key, and a skill goes on under the claim that it has.
        if (attempt := call.attempt) and (attempt.keyed or is_for_step):
            claim, upstream_key = attempt.key, attempt.upstream_key
        else:
            claim, upstream_key = f"claim/approval-{approval_id}", approval_id
        binding = self.binding(call) if is_for_step else binding
        return Run(call.name, binding, claim, upstream_key, is_for_step, token_refs=call.token_refs)

    def creating(self, approval: Approval, call: Call, queue: Queue) -> list[Change]:
        """Each creation changes the agent's queue, so of two at once, one fails and starts over."""
        until, masked = approval.kept_until, jsondata.encode(call.record.arguments)
        pii = call.pii
        exact = jsondata.encode(call.arguments if pii.as_sent is None else pii.as_sent)
        held = HeldArguments(exact, masked, pii.in_request, pii.restored_list, pii.passed)
        ids = " ".join([*queue.ids, approval.id]).encode()
        bindings = [approval.binding, *([f"run/{approval.run.binding}"] if approval.run else [])]
        return [
            # Users come and go, so their queues must expire.
            Change(queue.key, queue.stored, ids, until + CLOSED_FOR_S if approval.user else None),
            *(Change.put(f"held/{binding}", approval.id.encode(), until) for binding in bindings),
            self._approvals.put(f"approval/{approval.id}", approval, until),
            self._arguments.put(f"approval-arguments/{approval.id}", held, until),
        ]

    def forgetting(self, approval: Approval) -> Change:
        """The next such call then asks afresh."""
        return Change(f"held/{approval.binding}", approval.id.encode(), None)

    def forgetting_run(self, call: Call) -> Change:
        """An equal call is then no repeat of this one."""
        return Change.put(f"held/run/{self.binding(call)}", None)

    def changing(self, found: Found, to: Approval) -> Change:
        key = f"approval/{to.id}"
        return Change(key, found.sealed, self._approvals.seal(key, to), to.kept_until)

    def spending(self, found: Found) -> Change:
        return self.changing(found, replace(found.approval, state="spent"))


def created_at(approval_id: str) -> float:
    return int(approval_id[:12], 16) / 1000


def approval_ended(approval: Approval) -> Refusal:
    """Why the call of an approval that is rejected, withdrawn or expired cannot run."""
    if approval.state == "rejected":
        why = f" Their reason: {approval.rejection}" if approval.rejection else ""
        refusal = Refusal(Code.ERR752, f"A person rejected this call.{why}", reason="rejected")
        refusal.members = {"approval_id": approval.id, "reason": approval.rejection}
        return refusal
    reason, what = "expired", "The approval has expired."
    if approval.state == "withdrawn":
        reason, what = "withdrawn", "This call was withdrawn."
    elif approval.run and approval.run.code not in (None, Code.ERR752.name):
        what = f"The approved call ended with {approval.run.code}, and its approval has expired."
    detail = f"{what} To ask for a new approval, repeat the call with no token."
    return Refusal(Code.ERR752, detail, reason=reason, approval_id=approval.id)


def unreadable_approval(error: Unreadable) -> Refusal:
    detail = f"This approval is unreadable: {error}. Its call must ask for a new one."
    return Refusal(Code.ERR773, detail, reason="unreadable")


def no_such_approval() -> Refusal:
    return Refusal(Code.ERR772, "There is no such approval for you.")
