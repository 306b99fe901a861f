"""Runs a skill: each step is a call of the agent's own, through the whole pipeline.

A step's key comes from the skill's claim, so on resuming, the finished steps replay.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from maf_gateway import jsondata
from maf_gateway.call import Call, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.calls import Skill, exactly
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.state.claims import ClaimAttempt
from maf_gateway.upstreams.answer import Answer

# After these, a repeated call must go on from where it was, however much later it comes.
_RESUMABLE = (Code.ERR704, Code.ERR713, Code.ERR752, Code.ERR754)


async def run_skill(
    run_step: Callable[[Call], Awaitable[Outcome]],
    call: Call,
    skill: Skill,
    turn: ClaimAttempt | None,
) -> Answer:
    assert turn, "a skill is always claimed"
    results: dict[str, Json] = {}
    scope = {"args": call.arguments, "steps": results}
    turn.paused = call.has_steps = True
    for name, planned in skill.steps.items():
        try:
            step = call.inner("skill", planned.tool, planned.body(scope))
        except EvaluationError as error:
            turn.paused = False
            raise _unworkable(f"the argument '{error}' of its step '{name}'", results) from None
        step.idempotency_key = f"{turn.upstream_key}/{name}"
        step.wait_s = call.wait_s and call.wait_left_s
        if isinstance(result := (await run_step(step)).result, Refusal):
            turn.paused = result.code.disposition in ("retry", "wait") or result.code in _RESUMABLE
            raise _at_step(result, name, results)
        value = results[name] = jsondata.decode(result)
    turn.paused = False
    try:
        value = exactly(skill.result, scope) if skill.result else value
    except EvaluationError:
        raise _unworkable("its result", results) from None
    return Answer(200, jsondata.encode(value))


def _at_step(cause: Refusal, name: str, done: Json) -> Refusal:
    detail = f"The skill stopped at its step '{name}'. {cause.detail}"
    refusal = Refusal(cause.code, detail, reason=f"step {name}", retry_after=cause.retry_after)
    refusal.members = cause.members | {"step": name, "steps_done": list(done)}
    return refusal


def _unworkable(what: str, done: Json) -> Refusal:
    detail = f"The skill stopped, since {what} cannot be worked out."
    return Refusal(Code.ERR724, detail, reason=what, steps_done=list(done))
