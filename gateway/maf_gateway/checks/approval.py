"""Lets a call through, with what it must spend, or holds it for a person."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec.structs import replace

from maf_gateway.call import Call, Kind
from maf_gateway.checks import approved_run, levels
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable, WriteConflict
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.findings import Clearance, Hold, SharedClaim
from maf_gateway.keys import Unreadable
from maf_gateway.logs import log
from maf_gateway.state import restored
from maf_gateway.state.approvals import Approval, Found, HeldBy, approval_ended
from maf_gateway.stores.ledger import Change
from maf_gateway.webhooks import outbox

_FULL_RETRY_S = 30


async def approval(call: Call, env: Environment) -> None:
    """A call that its level, its impact or an earlier check holds has a person's approval."""
    tool, attempt = call.tool, call.attempt
    if attempt and attempt.resumed:
        return  # A skill that resumes has spent its own approval, if it needed one.
    needs_nobody = tool.effect == "read" and tool.spec.approval == "by_level" and not call.holds
    if needs_nobody and not (call.approval_token or tool.impact or tool.runs_after_approval):
        return
    impact = await metered(budget_for(call), env.evaluator.impact, call) if tool.impact else None
    call.record.impact = impact
    total, until_claimed = None, AsyncExitStack()
    if impact and levels.is_weighed(call.agent, tool):
        # Calls that add to one total take turns, or all but one would start over each time.
        await until_claimed.enter_async_context(env.impact_totals.lock(call))
        call.cleanups.append(until_claimed.aclose)
        total = await env.impact_totals.of(call)
    so_far = total.total if total else 0
    by_level = levels.reason_to_hold(call, impact, so_far)

    # A token that comes with a skill may be for any of its steps, which need none.
    token, shared = None if tool.is_skill else call.approval_token, call.shared_claim
    if shared and shared.is_queued and not shared.is_for_step and (shared.has_token or not token):
        found = await _by_run(call, env, shared)
    elif token:
        found = await _by_token(call, env, token)
    elif by_level or call.holds:
        found = await _by_request(call, env, by_level, so_far)
    else:
        may_be_held = levels.changes(tool) or tool.runs_after_approval
        may_be_held |= tool.spec.approval != "by_level"
        spends = await _earlier_hold(call, env) if may_be_held else []
        if total and impact:
            spends.append(total.plus(impact))
            call.cleanups.append(partial(_give_back, call, env, impact, None))
        call.clearance = Clearance(spends, until_claimed.aclose) if spends else None
        return
    call.record.approvers = list(found.approval.approved_by)
    call.note(f"approved by {', '.join(call.record.approvers)}")
    call.clearance = Clearance([env.approvals.spending(found)], until_claimed.aclose)
    call.cleanups.append(partial(_give_back, call, env, 0, found.approval))
    if attempt and not tool.is_skill:
        # An approval that is given back and used again is one action to the tool, too.
        attempt.upstream_key = found.approval.id


async def waited(call: Call, env: Environment, refusal: Refusal) -> bool:
    """Waits for the decision on a held call, if its caller has asked to."""
    is_own_hold = refusal.code is Code.ERR751 and "step" not in refusal.members
    if not (is_own_hold and call.wait_left_s) or env.handler.draining:
        return False
    approval_id = refusal.members["approval_id"]
    asked = await env.approvals.wait(call, approval_id, lambda: env.handler.draining)
    if asked and asked.state == "withdrawn":
        raise approval_ended(asked)  # Starting over would ask for a new approval.
    return True


async def _give_back(call: Call, env: Environment, impact: float, spent: Approval | None) -> None:
    """Returns what a call spent, if it changed nothing or is safe to make again."""
    if (answer := call.answer) is None:
        return
    try:
        if impact and (answer.left_no_trace or answer.status // 100 == 4):
            await env.impact_totals.give_back(call, impact)
        if spent and answer.may_run_again(call.tool.idempotent):
            found = await env.approvals.require(spent.id)
            # The gateway may have given up on a run meanwhile, and then nobody would make it.
            if found.approval.run == spent.run:
                given_back = replace(spent, state="approved")
                await env.ledger.commit(None, [env.approvals.changing(found, given_back)])
    except Unavailable as error:
        log(logging.WARNING, "clearance_not_returned", call_id=call.id, cause=str(error))


async def _earlier_hold(call: Call, env: Environment) -> list[Change]:
    """A call that now needs nobody still heeds a rejection, and leaves no approval open."""
    if (found := await env.approvals.latest_for(env.approvals.binding(call))) is None:
        return []
    await approved_run.require_same_claim(call, env)
    status = found.approval.status(call.policy, env.clock.time())
    if status == "rejected" and env.clock.time() < found.approval.expires_at:
        raise approval_ended(found.approval)
    return [env.approvals.spending(found)] if status in ("pending", "approved") else []


async def _by_run(call: Call, env: Environment, shared: SharedClaim) -> Found:
    """One that is spent still serves: the shared claim has shown that sending again is safe."""
    found = await env.approvals.require(shared.approval_id)
    asked, now = found.approval, env.clock.time()
    if not asked.is_queued or asked.status(call.policy, now) not in ("approved", "spent"):
        raise WriteConflict
    call.record.approval_id = asked.id
    if now >= asked.expires_at:
        raise approval_ended(asked)
    return found


async def _by_token(call: Call, env: Environment, token: str) -> Found:
    approval_id, binding = env.tokens.approval(token)
    if binding != env.approvals.binding(call):
        raise Refusal(Code.ERR753, "This token approves another call, or the tool has changed.")
    call.record.approval_id = approval_id
    found = await env.approvals.get(approval_id)
    if found and found.approval.state == "spent":
        await _commit(env, _unclaimed(call))
        raise Refusal(Code.ERR753, "This approval is spent: the call has been made.")
    if found is None or found.approval.status(call.policy, env.clock.time()) != "approved":
        detail = "The approval has expired. To ask for a new one, repeat the call with no token."
        raise Refusal(Code.ERR752, detail, reason="expired", approval_id=approval_id)
    return found


async def _by_request(call: Call, env: Environment, by_level: Hold | None, so_far: float) -> Found:
    approvals, now = env.approvals, env.clock.time()
    holds = [*call.holds, *filter(None, [by_level])]
    call.record.held_by = list(dict.fromkeys(hold.mechanism for hold in holds))
    if call.task:
        await env.tasks.require_never_closed(call.task)
    binding = approvals.binding(call)
    # Read first, so that an approval that is created after the next read changes it.
    queue = await approvals.queue_of(call.owner)
    found = None
    # Whatever an unreadable approval said, a person now decides again.
    with suppress(Unreadable):
        found = await approvals.latest_for(binding)
    if found:
        await approved_run.require_same_claim(call, env)
        asked = found.approval
        call.record.approval_id = asked.id
        match asked.status(call.policy, now):
            case "approved":
                return found
            case "pending":
                raise _held(asked)
            case "rejected" if now < asked.expires_at:
                raise approval_ended(asked)
            case "expired":
                await _commit(env, [approvals.forgetting(asked)])
                raise approval_ended(asked)
        call.record.approval_id = None

    if (room := await approvals.with_room(call.policy, queue)) is None:
        detail = "Too many of your calls wait for approval. Try again once some are decided."
        at = ("approvals", "max_pending")
        raise Refusal(Code.ERR741, detail, reason="approvals", at=at, retry_after=_FULL_RETRY_S)
    reasons = "; ".join(hold.reason for hold in call.holds if hold.reason)
    untrusted = [value for hold in call.holds for value in hold.untrusted]
    origins = await env.trusted_values.origins(call, untrusted)
    reason = reasons or (by_level and by_level.reason) or "a rule holds it"
    if warning := await restored.warning(env.ledger):
        reason, holds = f"{reason}; {warning}", [*holds, Hold("restore", warning)]
    asked = approvals.new(call, binding, reason, so_far, origins)
    follows = found.approval.id if found and found.approval.state == "spent" else None
    asked = replace(asked, held_by=tuple(HeldBy(*hold[:3]) for hold in holds), follows=follows)
    facts = {name: getattr(asked, name) for name in ("impact", "reason", "rule")}
    changes = [*_unclaimed(call), *approvals.creating(asked, call, room)]
    changes += outbox.announcing(call.policy, "approval.requested", **asked.subject, **facts)
    if asked.run:
        changes.append(await env.approved_runs.holding(asked, call.outermost))
        if call.attempt and call.kind is Kind.TOOL:
            changes += env.claims.asking(call.attempt)
    await _commit(env, changes)
    env.metrics.approvals.labels("pending").inc()
    call.record.approval_id = asked.id
    raise _held(asked)


def _unclaimed(call: Call) -> list[Change]:
    """Fails a commit if a duplicate has claimed this call, and so has spent its approval."""
    return [Change.check(call.attempt.key, call.attempt.found)] if call.attempt else []


async def _commit(env: Environment, changes: Sequence[Change]) -> None:
    if changes and not await env.ledger.commit(None, changes):
        raise WriteConflict


def _held(asked: Approval) -> Refusal:
    detail = "A person must approve this call. It has not run. Repeat it unchanged once they have."
    held = Refusal(Code.ERR751, detail, rule=asked.rule, reason=asked.reason, approval_id=asked.id)
    if asked.run:
        held.members["after_approval"] = "run"
        held.detail = (
            "This call is queued, and is not done yet: do not claim that it succeeded. A person "
            "must approve it, and it then runs by itself. To get its result, repeat it unchanged."
        )
    return held
