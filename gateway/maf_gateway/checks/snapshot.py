"""Saves the state that a write is about to change."""

from __future__ import annotations

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError


async def snapshot(call: Call, env: Environment) -> None:
    """The tool's `snapshot` is read. This precedes the claim, so a crash here leaves no doubt."""
    if (planned := call.tool.snapshot) is None:
        return
    scope = {"args": call.arguments}
    try:
        arguments = await metered(budget_for(call), env.evaluator.arguments, planned, scope)
    except CostExceeded as error:
        what = f"the snapshot's arguments exceeded {error}"
        raise Refusal(Code.ERR723, f"The call has not run, since {what}.", reason=what) from None
    except EvaluationError:
        raise invalid_argument("", "one that the snapshot needs is missing") from None
    read, result = await env.run(call.inner(Kind.SNAPSHOT, planned.tool, arguments))
    if isinstance(result, Refusal):
        raise _no_snapshot(result)
    assert read.answer
    call.snapshot, call.record.before = read.answer.body, read.record.result
    call.pii.known = read.pii.known | read.pii.in_result


def _no_snapshot(cause: Refusal) -> Refusal:
    detail = "The state before this change could not be saved, so it has not run."
    status = {"tool_status": cause.members["tool_status"]} if cause.code is Code.ERR761 else {}
    code = cause.code if cause.code in (Code.ERR713, Code.ERR761, Code.ERR765) else Code.ERR762
    reason = f"the snapshot failed with {cause.code.name}"
    refusal = Refusal(
        code, detail, reason=reason, at=cause.at, retry_after=cause.retry_after, **status
    )
    if code is cause.code:
        refusal.disposition = cause.disposition
    return refusal
