"""What has become of an approval, up to the outcome of the call that was sent on it."""

from __future__ import annotations

from typing import NamedTuple

from maf_gateway.audit import activity, states
from maf_gateway.audit.activity import Summary
from maf_gateway.audit.history import HAPPENED
from maf_gateway.audit.states import Ending
from maf_gateway.environment import Environment
from maf_gateway.errors import Code
from maf_gateway.policy.model import Policy
from maf_gateway.state.approvals import Approval
from maf_gateway.state.claims import OpenCalls


class ApprovalState(NamedTuple):
    tone: Ending
    label: str
    detail: str
    is_final: bool = True
    call_id: str | None = None
    """The call that was sent on it."""


class Story(NamedTuple):
    status: str
    state: ApprovalState
    notes: list[tuple[str, str]]
    """Each person who decided and gave a reason, with that reason, masked."""


async def story_of(env: Environment, policy: Policy, approval: Approval) -> Story:
    has_decisions = approval.approved_by or approval.rejected_by
    records = await activity.of_approval(env.ledger.backend, approval.id) if has_decisions else []
    decisions = (one for one in records if one.action in ("approve", "reject") and not one.code)
    notes = [(one.actor, one.note) for one in decisions if one.note]
    intents = [one for one in records if one.kind == "intent"]
    status = await env.approvals.status(policy, approval)
    state = await _state(env, policy, approval, status, intents[-1] if intents else None)
    return Story(status, state, notes)


async def _state(
    env: Environment, policy: Policy, approval: Approval, status: str, intent: Summary | None
) -> ApprovalState:
    approvers, run = ", ".join(approval.approved_by), approval.run
    given = f"Approved by {approvers}."
    match status:
        case "pending":
            needed, count = (
                policy.tools[approval.tool].spec.approvals_required,
                len(approval.approved_by),
            )
            label = f"{count} of {needed} approvals" if needed > 1 else "Waiting"
            return ApprovalState(
                "held", label, given if count else "Nobody has decided yet.", is_final=False
            )
        case "approved":
            then = (
                "The gateway is about to run it." if run else "It runs when the agent repeats it."
            )
            return ApprovalState("ok", "Approved", f"{given} {then}", is_final=False)
        case "rejected" if approvers:
            return ApprovalState(
                "denied", "Rejected", f"{given} Then rejected by {approval.rejected_by}."
            )
        case "rejected":
            return ApprovalState("denied", "Rejected", f"Rejected by {approval.rejected_by}.")
        case "withdrawn":
            return ApprovalState("plain", "Withdrawn", "The agent withdrew it.")
        case "expired":
            why = approval.why_expired(policy, env.clock.time())
            call_id = run.call_id if run else None
            return ApprovalState("plain", "Expired", f"It expired, as {why}.", call_id=call_id)
    call_id = (run and run.call_id) or (intent.call_id if intent else None)
    backend = env.ledger.backend
    # A read has no intent.
    call = await (
        activity.of_call(backend, call_id) if call_id else activity.sent_on(backend, approval.id)
    )
    if call is None:
        return ApprovalState("plain", "Used", f"{given} The audit has no outcome for it.", False)
    tone, label, detail, is_final, _ = await _outcome(env, call)
    return ApprovalState(tone, label, f"{given} {detail}", is_final, call.call_id)


async def _outcome(env: Environment, call: Summary) -> ApprovalState:
    state = call.state
    if state in (states.UNKNOWN, states.STARTED):
        if resolution := await activity.resolution_of(env.ledger.backend, call.call_id):
            if resolution.reason == HAPPENED:
                return ApprovalState("ok", "Ran", f"{resolution.actor} found that it happened.")
            detail = f"{resolution.actor} found that it did not happen. It needs approving again."
            return ApprovalState("plain", "Did not happen", detail)
        open_calls = OpenCalls(env.ledger, env.stores.keyring)
        listed = await open_calls.get(call.call_id)
        if listed and await open_calls.state(listed) == "running":
            return ApprovalState("held", "Running", "The tool has not answered yet.", False)
        return ApprovalState(
            *states.UNKNOWN, "It was sent, and may or may not have happened.", False
        )
    if state.ending == "ok":
        return ApprovalState("ok", "Ran", "The call ran.")
    title = Code[str(call.code)].title if call.code in Code.__members__ else ""
    return ApprovalState(*state, f"The call ended with {call.code}: {title}.")
