"""Holds or denies an argument that no trusted source has given."""

from __future__ import annotations

from collections.abc import Sequence

from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.findings import Hold
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.compile.trust import approvals_source
from maf_gateway.state.trust import UnlistedValue

MAX_LOOKUPS = 20

# The directory has answered: it does not know the value, or does not take one of that form.
_NOT_FOUND = (400, 404, 410, 422)


async def trusted_arguments(call: Call, env: Environment) -> None:
    """Each trusted argument, and each typed value in a free text, has a trusted source."""
    if not call.tool.trusted_arguments:
        return
    at = ("tools", call.name, "trusted_arguments")
    untrusted, failure = await _unconfirmed(call, env, await env.trusted_values.untrusted(call))
    if not untrusted:
        call.note("each has a trusted source, or is empty", *at)
        return
    call.record.untrusted = list(dict.fromkeys(found.argument.name for found in untrusted))
    if denied := [found for found in untrusted if found.argument.denies]:
        raise _denial(call, denied[0], failure)
    for mechanism in dict.fromkeys(found.argument.mechanism for found in untrusted):
        own = [found for found in untrusted if found.argument.mechanism == mechanism]
        reason = _reason(own)
        if failure and any(found.argument.lookup for found in own):
            reason += f" (the lookup failed with {failure.code.name})"
        call.holds += (Hold(mechanism, reason, untrusted=[(one.at, one.given) for one in own]),)
        call.note(reason, *at, own[0].argument.name, verdict="hold")


async def note_approved(call: Call, env: Environment) -> None:
    """The task notes the values that a person has approved, if policy trusts those."""
    is_source = approvals_source(call.name) in call.policy.trusted_sources
    if call.record.approvers and call.task and is_source:
        values = [value for hold in call.holds for _, value in hold.untrusted]
        await env.trusted_values.note_approved(call, call.task, values)


async def _unconfirmed(
    call: Call, env: Environment, untrusted: Sequence[UnlistedValue]
) -> tuple[list[UnlistedValue], Refusal | None]:
    """Asks each argument's directory. After a failure, the rest stay unconfirmed."""
    answers: dict[object, bool] = {}
    left, failure = [], None
    for found in untrusted:
        asked = found.argument.name, found.spellings[0]
        may_ask = len(answers) < MAX_LOOKUPS and not failure
        if may_ask and found.argument.lookup and asked not in answers:
            try:
                answers[asked] = await _look_up(call, env, found)
            except Refusal as refusal:
                failure = refusal
        if not answers.get(asked):
            left.append(found)
    return left, failure


async def _look_up(call: Call, env: Environment, found: UnlistedValue) -> bool:
    assert found.argument.lookup
    planned, scope = found.argument.lookup.call, {"value": found.given}
    try:
        arguments = await metered(budget_for(call), env.evaluator.arguments, planned, scope)
    except (CostExceeded, EvaluationError):
        return False
    lookup = call.inner(Kind.LOOKUP, planned.tool, arguments)
    lookup.confirms = lambda: env.trusted_values.confirms(lookup, found)
    _, result = await env.run(lookup)
    if not isinstance(result, Refusal):
        return lookup.has_confirmed
    if result.code is Code.ERR722 or result.members.get("tool_status") in _NOT_FOUND:
        return False
    raise result


async def confirmed(call: Call, env: Environment) -> None:
    """The result is judged while it is still at hand: does it vouch for the value?"""
    assert call.confirms
    call.has_confirmed = await call.confirms()
    call.note("it confirms the value" if call.has_confirmed else "it does not confirm the value")


def _denial(call: Call, found: UnlistedValue, failure: Refusal | None) -> Refusal:
    at = ("tools", call.name, "trusted_arguments", found.argument.name)
    if failure and found.argument.lookup:
        detail = f"'{found.at}' could not be looked up, so the call has not run. Try again later."
        reason = f"the lookup failed with {failure.code.name}"
        return Refusal(Code.ERR762, detail, reason=reason, at=at, retry_after=failure.retry_after)
    what = f"Each {found.spellings[0].type} in '{found.at}'" if found.argument.only else ""
    detail = (
        f"{what or repr(found.at)} must come from the user or from a trusted source, and this "
        "value does not. Do not try to work around it."
    )
    return Refusal(Code.ERR703, detail, reason=_reason([found]), at=at)


def _reason(untrusted: Sequence[UnlistedValue]) -> str:
    parts = (
        (f"the {found.spellings[0].type} in " if found.argument.only else "")
        + repr(found.argument.name)
        for found in untrusted
    )
    return f"no trusted source gave {', '.join(dict.fromkeys(parts))}"
