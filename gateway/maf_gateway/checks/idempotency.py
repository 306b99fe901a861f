"""Makes a call happen at most once: a repeat is replayed, and a first call is claimed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from maf_gateway.admission.tickets import FREE_BYTES, current_ticket
from maf_gateway.call import Call, Kind
from maf_gateway.claim import ClaimAttempt
from maf_gateway.environment import Environment
from maf_gateway.errors import WriteConflict
from maf_gateway.findings import SharedClaim
from maf_gateway.stores.ledger import Change, Record


async def replay(call: Call, env: Environment) -> None:
    """A repeat gets the first call's answer, waiting for it if need be, and is not sent."""
    # The gateway's run of an approved call has the shared claim alone. Its steps have their own.
    own = None if call.stored_caller and call.kind is Kind.TOOL else env.claims.attempt_for(call)
    if call.shared_claim and await _joined(call, env, call.shared_claim, own):
        return
    if own:
        await _replayed(call, env, own)


async def _joined(
    call: Call, env: Environment, claim: SharedClaim, own: ClaimAttempt | None
) -> bool:
    """False for a new call that merely equals an approved one which has ended."""
    shared = env.claims.shared_attempt(call)
    if own and own.key == shared.key:
        shared.keyed |= own.keyed
    elif own and own.keyed:
        if await _replayed(call, env, own):
            return True
        env.claims.give_up(own)
        shared.own = own
    if await _replayed(call, env, shared) or claim.is_queued or shared.resumed:
        if call.answer and not claim.is_for_step:
            call.record.approval_id = claim.approval_id
            call.record.approvers = list(claim.approved_by)
        return True
    env.claims.give_up(shared)
    call.attempt = call.commit = None
    return False


async def _replayed(call: Call, env: Environment, attempt: ClaimAttempt) -> bool:
    call.attempt, call.commit = attempt, partial(env.claims.settle, call, attempt)

    async def unlock() -> None:
        if attempt.claim is None:
            env.claims.give_up(attempt)

    call.cleanups.append(unlock)
    if earlier := await env.claims.earlier_answer(call, attempt):
        if (size := len(earlier.body)) > FREE_BYTES:
            # It is in memory already, so it must not wait for room. The caller can ask again.
            await current_ticket().reserve(3 * size, seconds=0)
            await current_ticket().reserve_to_decode(size, has_effect=False)
        if call.kind is not Kind.UNDO:
            await env.tasks.require_open(call)
        call.answer = earlier
    return earlier is not None


async def claim(call: Call, env: Environment) -> None:
    """One transaction claims the call, spends its approval and checks the kill switches again."""
    tool, task, attempt = call.tool, call.task, call.attempt
    also = list(call.clearance.spends) if call.clearance else []
    # An undo is the operator's call, and runs for a stopped agent and a closed task.
    if attempt and tool.effect != "read" and call.kind is not Kind.UNDO:
        also += env.kill_switches.gates(call)
        if task:
            also.append(env.tasks.durable_gate(task))
        if task and tool.rollback:
            also.append(env.journal.noting(call, snapshot=call.snapshot))
            call.commit = partial(_settle_with_result, call, env, attempt)
    if attempt:
        claimed = await env.claims.claim(call, attempt, also)
    else:
        claimed = not also or await env.ledger.commit(None, also)
    if not claimed:
        if task and call.kind is not Kind.UNDO:
            await env.tasks.require_never_closed(task)
        raise WriteConflict
    if call.clearance:
        await call.clearance.on_claimed()


async def _settle_with_result(
    call: Call, env: Environment, attempt: ClaimAttempt, record: Record, also: Sequence[Change]
) -> None:
    """The undo's facts are written when the call ends, once its result has been scanned."""
    if (answer := attempt.answer) and answer.succeeded and not answer.error:
        also = [*also, env.journal.noting(call, snapshot=call.snapshot, result=answer.body)]
    await env.claims.settle(call, attempt, record, also)
