"""What an upstream's answer means for the caller."""

from __future__ import annotations

import msgspec

from maf_gateway import media
from maf_gateway.admission.tickets import CallerLeft
from maf_gateway.call import Call, Kind
from maf_gateway.claim import outcome_unknown
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, result_erased, tool_disabled, unusable_result
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.answer import Answer, TransportError

_UNUSABLE = {
    TransportError.TOO_LARGE: "is larger than the limit, or than the free memory; ask for less",
    TransportError.TOO_DEEP: "nests deeper than the limit",
    TransportError.UNREADABLE: "is not valid JSON, text or a form, so it cannot be scanned",
}


async def usable(call: Call, env: Environment) -> None:
    """The outcome is known, and the answer is a readable success or a failure to pass on."""
    assert call.answer
    answer, tool = call.answer, call.tool
    if call.attempt and call.attempt.answer and call.attempt.is_unknown(answer, tool.idempotent):
        refusal = outcome_unknown(call.id, alert=True)
        if answer.cause:
            refusal.detail, refusal.reason = (
                f"{refusal.detail} Cause: {answer.cause}.",
                answer.cause,
            )
        raise refusal
    if answer.error is TransportError.ERASED and call.kind is not Kind.UNDO:
        raise result_erased()
    if answer.error and (failure := _no_answer(answer, call)):
        raise failure
    if answer.failed and not _is_passed_on(call, answer):
        raise _failed(tool, answer)
    # What an undo answers is of no use, so that it is too large or unreadable is no failure.
    if answer.error and answer.status < 400 and call.kind is not Kind.UNDO:
        raise unusable_result(_why_unusable(answer), has_effect=tool.effect != "read")
    if call.stream_error:
        raise call.stream_error


def _is_passed_on(call: Call, answer: Answer) -> bool:
    if answer.is_redirect:
        return answer.head is not None and call.kind in (Kind.TOOL, Kind.STEP)
    return answer.status >= 500 and bool(call.framing or call.kind is Kind.MODEL)


async def succeeded(call: Call, env: Environment) -> None:
    """A tool's own error reaches the caller as an error, with its body masked."""
    assert call.answer
    if call.answer.succeeded:
        return
    if call.answer.is_redirect:
        refusal = _redirected(call, call.answer)
    else:
        refusal = own_error(call.tool, call.answer, msgspec.Raw(call.output))
    if call.shown_head:
        refusal.members["http"] = call.shown_head.document()
    raise refusal


def _redirected(call: Call, answer: Answer) -> Refusal:
    refusal = _failed(call.tool, answer)
    if call.shown_head and call.shown_head.location:
        refusal.detail += " It redirects to the link in 'http'."
    elif call.tool.spec.method == "get":
        refusal.detail += " It redirects to no granted tool, and to no host in its redirect_hosts."
    else:
        refusal.detail += " It redirects to no granted tool."
    refusal.disposition = "correct"
    return refusal


def own_error(tool: Tool, answer: Answer, masked_body: Json) -> Refusal:
    if (status := answer.status) >= 500:
        return _failed(tool, answer, tool_body=masked_body)
    # Only a credential that the gateway renews by itself can be another on the next try.
    hopeless = status == 401 and not any(credential.rotates for credential in tool.credentials)
    passing = answer.may_run_again(tool.idempotent) and not hopeless
    advice = "It is safe to repeat unchanged." if passing else "Read tool_body for its reason."
    return Refusal(
        Code.ERR761,
        f"The {tool.noun} refused the call with status {status}. {advice}",
        retry_after=answer.retry_after,
        disposition="retry" if passing else None,
        tool_status=status,
        tool_body=masked_body,
    )


def _why_unusable(answer: Answer) -> str:
    assert answer.error
    if answer.error is not TransportError.BINARY:
        return _UNUSABLE[answer.error]
    named = media.registered(answer.media_type) or "its type"
    return f"is binary data, which cannot be scanned; the tool's binary_types must list {named}"


def _failed(tool: Tool, answer: Answer, **shown: Json) -> Refusal:
    detail, wait = f"The {tool.noun} answered {answer.status}.", answer.retry_after
    if not tool.idempotent:
        detail += " It may have acted first; repeating this call replays this answer."
    refusal = Refusal(Code.ERR762, detail, retry_after=wait, tool_status=answer.status, **shown)
    refusal.is_replayed = not tool.idempotent
    return refusal


def _no_answer(answer: Answer, call: Call) -> Refusal | None:
    match answer.error:
        case TransportError.UNREACHABLE:
            cause = f": {answer.cause}" if answer.cause else ""
            detail = f"The {call.tool.noun} cannot be reached{cause}. Nothing was sent."
            return Refusal(Code.ERR762, detail, reason="connect")
        case TransportError.CHANGED:
            return tool_disabled("it no longer matches its pin")
        case TransportError.BUSY:
            detail = f"The {call.tool.noun} got no turn in time. Nothing was sent; try again soon."
            reason = "sandboxes" if call.record.local else "connections"
            return Refusal(Code.ERR741, detail, reason=reason, retry_after=1)
        case TransportError.ABORTED:
            detail = "The tool was stopped before it ended, and changed nothing."
            return Refusal(Code.ERR763, detail)
        case TransportError.TIMEOUT:
            detail = f"The {call.tool.noun} did not answer in time. It is safe to call again."
            return Refusal(Code.ERR763, detail)
        case TransportError.CANCELLED:
            return CallerLeft()
        case TransportError.CUT_OFF:
            cause = f": {answer.cause}" if answer.cause else ""
            detail = f"The connection failed{cause}. It is safe to call again."
            return Refusal(Code.ERR762, detail, reason="cut")
    return None
