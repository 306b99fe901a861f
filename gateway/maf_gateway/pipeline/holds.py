"""The approval step: lets a call through, with what it must spend, or holds it for a person."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from maf_gateway.call import Call
from maf_gateway.controls import levels
from maf_gateway.errors import Code, Refusal, Unavailable, WriteConflict
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.pipeline.provenance import Provenance, reason_for
from maf_gateway.policy.model import Policy
from maf_gateway.state.approvals import Approval, Approvals, Found
from maf_gateway.state.impact_totals import ImpactTotals
from maf_gateway.state.tasks import Tasks
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.tokens import Tokens
from maf_gateway.upstreams.answer import Answer
from maf_gateway.webhooks import outbox

_POLL_S = 0.1
_FULL_RETRY_S = 30


class Clearance(NamedTuple):
    spends: Sequence[Change] = ()
    """Committed with the call's claim, so that a refusal before then wastes nothing."""
    approval: Approval | None = None
    impact: float = 0


FREE = Clearance()


@dataclass(frozen=True)
class Holds:
    handler: RequestHandler
    ledger: Ledger
    approvals: Approvals
    impact_totals: ImpactTotals
    tasks: Tasks
    provenance: Provenance
    tokens: Tokens
    metrics: Metrics
    _weighings: WeakValueDictionary[object, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    async def clear(self, call: Call, unclaimed: Sequence[Change]) -> Clearance:
        """`unclaimed` fails if a duplicate has claimed this call, and so spent its approval."""
        agent, tool = call.agent, call.tool
        impact = call.record.impact = levels.impact_of(tool, call.arguments)
        # A token that comes with a skill may be for any of its steps, which need none.
        if call.approval_token and not tool.is_skill:
            return await self._by_token(call, call.approval_token, unclaimed)
        tally = (
            await self.impact_totals.of(call) if impact and levels.is_weighed(agent, tool) else None
        )
        so_far = tally.total if tally else 0
        reason = levels.reason_to_hold(agent, tool, impact, so_far)
        if call.record.untrusted:
            reason = reason_for(call.record.untrusted)
        if reason or call.held_by:
            return await self._by_approval(call, reason or "a rule holds it", so_far, unclaimed)
        spends = [tally.plus(impact)] if tally and impact else []
        if tool.effect == "mutating" and not tool.is_skill:
            spends += await self._earlier_hold(call)
        return Clearance(spends, impact=impact if tally and impact else 0) if spends else FREE

    def weighing(self, call: Call) -> AbstractAsyncContextManager[object]:
        """Calls that add to one tally take turns, or all but one would start over each time."""
        if not (call.tool.impact and levels.is_weighed(call.agent, call.tool)):
            return nullcontext()
        return self._weighings.setdefault((call.task or call.agent.name, call.name), asyncio.Lock())

    async def give_back(self, call: Call, clearance: Clearance, answer: Answer) -> None:
        """Return what a call spent, if it changed nothing or is safe to make again."""
        try:
            if clearance.impact and (answer.left_no_trace or answer.status // 100 == 4):
                await self.impact_totals.give_back(call, clearance.impact)
            again = answer.left_no_trace or (answer.failed and call.tool.idempotent)
            if clearance.approval and again:
                spent = await self.approvals.require(clearance.approval.id)
                await self.ledger.commit(None, [self.approvals.changing(spent, clearance.approval)])
        except Unavailable as error:
            log(logging.WARNING, "clearance_not_returned", call_id=call.id, cause=str(error))

    async def wait(self, call: Call, approval_id: str) -> None:
        """Until it is decided, or the caller's patience ends."""
        while call.wait_left_s and not self.handler.draining:
            await asyncio.sleep(min(call.wait_left_s, _POLL_S))
            found = await self.approvals.get(approval_id)
            if found is None or await self.status(call.policy, found.approval) != "pending":
                return

    async def status(self, policy: Policy, approval: Approval) -> str:
        status = approval.status(policy)
        is_open = status in ("pending", "approved")
        if is_open and approval.task and await self.tasks.was_closed(approval.task):
            return "expired"
        return status

    async def _earlier_hold(self, call: Call) -> list[Change]:
        """A call that now needs nobody still heeds a rejection, and leaves no approval open."""
        if (found := await self.approvals.latest_for(self.approvals.binding(call))) is None:
            return []
        status = found.approval.status(call.policy)
        if status == "rejected" and time.time() < found.approval.expires_at:
            raise _rejected(found.approval)
        return [self.approvals.spending(found)] if status in ("pending", "approved") else []

    async def _by_token(self, call: Call, token: str, unclaimed: Sequence[Change]) -> Clearance:
        approval_id, binding = self.tokens.approval(token)
        if binding != self.approvals.binding(call):
            detail = "This token approves another call, or the tool has changed since."
            raise Refusal(Code.ERR753, detail)
        call.record.approval_id = approval_id
        found = await self.approvals.get(approval_id)
        if found and found.approval.state == "spent":
            await self._commit(unclaimed)
            raise Refusal(Code.ERR753, "This approval is spent: the call has been made.")
        if found is None or found.approval.status(call.policy) != "approved":
            raise _expired(approval_id)
        return self._spending(call, found)

    async def _by_approval(
        self, call: Call, reason: str, so_far: float, unclaimed: Sequence[Change]
    ) -> Clearance:
        if call.task:
            await self.tasks.require_never_closed(call.task)
        binding = self.approvals.binding(call)
        # Read first, so that an approval that is created after the next read changes it.
        queue = await self.approvals.queue_of(call.agent.name)
        if found := await self.approvals.latest_for(binding):
            approval = found.approval
            call.record.approval_id = approval.id
            match approval.status(call.policy):
                case "approved":
                    return self._spending(call, found)
                case "pending":
                    raise _held(call, approval)
                case "rejected" if time.time() < approval.expires_at:
                    raise _rejected(approval)
                case "expired":
                    await self._commit([self.approvals.forgetting(approval)])
                    raise _expired(approval.id)
            call.record.approval_id = None

        most = call.policy.approvals.max_pending
        if len(queue.ids) >= most:
            queued = await self.approvals.many(queue.ids)
            statuses = {a.id: await self.status(call.policy, a) for a in queued}
            ids = [name for name, status in statuses.items() if status in ("pending", "approved")]
            if list(statuses.values()).count("pending") >= most:
                detail = (
                    "Too many of your calls wait for approval. Try again once some are decided."
                )
                raise Refusal(Code.ERR741, detail, reason="approvals", retry_after=_FULL_RETRY_S)
            queue = queue._replace(ids=ids)
        origins = await self.provenance.origins(call)
        approval = self.approvals.new(call, binding, reason, so_far, origins)
        creating = self.approvals.creating(approval, call, queue)
        await self._commit([*unclaimed, *creating, *_announcing(call.policy, approval)])
        self.metrics.approvals.labels("pending").inc()
        call.record.approval_id = approval.id
        raise _held(call, approval)

    def _spending(self, call: Call, found: Found) -> Clearance:
        call.record.approvers = list(found.approval.approved_by)
        return Clearance([self.approvals.spending(found)], found.approval)

    async def _commit(self, changes: Sequence[Change]) -> None:
        if changes and not await self.ledger.commit(None, changes):
            raise WriteConflict


def _announcing(policy: Policy, approval: Approval) -> list[Change]:
    return outbox.announcing(
        policy,
        "approval.requested",
        approval_id=approval.id,
        agent=approval.agent,
        task=approval.task.label if approval.task else None,
        tool=approval.tool,
        impact=approval.impact,
        reason=approval.reason,
        rule=approval.rule,
    )


def _held(call: Call, approval: Approval) -> Refusal:
    call.awaits = approval.id
    detail = "A person must approve this call. It has not run. Repeat it unchanged once they have."
    return Refusal(
        Code.ERR751, detail, rule=approval.rule, reason=approval.reason, approval_id=approval.id
    )


def _rejected(approval: Approval) -> Refusal:
    why = f" Their reason: {approval.rejection}" if approval.rejection else ""
    refusal = Refusal(Code.ERR752, f"A person rejected this call.{why}", reason="rejected")
    refusal.members = {"approval_id": approval.id, "reason": approval.rejection}
    return refusal


def _expired(approval_id: str) -> Refusal:
    detail = "The approval has expired. To ask for a new one, repeat the call with no token."
    return Refusal(Code.ERR752, detail, reason="expired", approval_id=approval_id)
