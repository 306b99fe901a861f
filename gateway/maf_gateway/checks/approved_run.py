"""For `after_approval: run`: the gateway's own call and the agent's repeats share one claim.

Whichever comes first sends the call, and the others get a replay.
"""

from __future__ import annotations

from contextlib import suppress

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, WriteConflict
from maf_gateway.findings import SharedClaim
from maf_gateway.keys import Unreadable
from maf_gateway.state.approvals import Approval, approval_ended


async def still_approved(call: Call, env: Environment) -> None:
    """If the gateway makes the call after its approval, that is not rejected, expired or void."""
    if not call.stored_caller:
        return
    approval = (await env.approvals.require(call.stored_caller.approval_id)).approval
    assert approval.run
    if not approval.run.is_for_step:
        call.record.approvers = list(approval.approved_by)
    if call.task:
        await env.tasks.require_never_closed(call.task)
    # A tool that has left the policy must not pass for one that the agent invented.
    if call.name not in call.policy.tools or not _is_given(call, env, approval):
        raise approval_ended(approval)


async def shared_claim(call: Call, env: Environment) -> None:
    """With `after_approval: run`, an approved call and all its repeats share one claim."""
    if call.stored_caller or call.tool.runs_after_approval:
        call.shared_claim = await _find(call, env)
        call.note("if it is held, the gateway makes it once it is approved", "tools", call.name)


async def require_same_claim(call: Call, env: Environment) -> None:
    """A call whose approval was given or used since `shared_claim` looked must start over."""
    is_shared = call.kind is Kind.TOOL and call.tool.runs_after_approval
    if is_shared and call.shared_claim != await _find(call, env):
        raise WriteConflict


async def _find(call: Call, env: Environment) -> SharedClaim | None:
    binding, found = env.approvals.binding(call), None
    if call.stored_caller:
        found = await env.approvals.require(call.stored_caller.approval_id)
    else:
        with suppress(Unreadable):
            found = await env.approvals.latest_to_run(binding)
    if found is None:
        return None
    approval, run = found.approval, found.approval.run
    assert run
    if run.binding != binding:
        detail = "This is no longer the approved call: its tool or a restored value has changed."
        raise Refusal(Code.ERR753, detail, reason="it differs from the approved call")
    is_queued = run.outcome == "queued" and _is_given(call, env, approval)
    has_run = run.outcome is not None and approval.state == "spent"
    if call.stored_caller and not is_queued:
        raise approval_ended(approval)
    # A skill that paused at a step has its claim already, whatever became of the approval.
    if not (is_queued or has_run or run.is_for_step):
        return None
    return SharedClaim(
        approval.id,
        approval.approved_by,
        run.claim,
        run.upstream_key,
        approval.expires_at,
        is_queued=is_queued,
        is_for_step=run.is_for_step,
        has_token=_has_token(call, env, approval),
    )


def _is_given(call: Call, env: Environment, approval: Approval) -> bool:
    return approval.status(call.policy, env.clock.time()) in ("approved", "spent")


def _has_token(call: Call, env: Environment, approval: Approval) -> bool:
    with suppress(Refusal):
        if call.approval_token:
            return env.tokens.approval(call.approval_token)[0] == approval.id
    return False
