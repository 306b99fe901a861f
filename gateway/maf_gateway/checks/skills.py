"""Runs a skill: each step is a call of the agent's own, through the whole pipeline.

A step's idempotency key comes from the skill's claim, so on resuming, the finished steps replay.
"""

from __future__ import annotations

from maf_gateway import jsondata
from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.compile.calls import Skill
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.layout import Layout, paths_of, value_at

# After these, a repeated call must go on from where it was, however much later it comes.
_RESUMABLE = (Code.ERR702, Code.ERR704, Code.ERR713, Code.ERR752, Code.ERR754)


async def run_skill(call: Call, env: Environment, skill: Skill) -> Answer:
    assert call.attempt, "a skill is always claimed"
    attempt, results = call.attempt, dict[str, Json]()
    scope = {"args": call.arguments, "steps": results}
    attempt.paused, budget, files = True, budget_for(call), set[str]()
    for name, planned in skill.steps.items():
        try:
            arguments = await metered(budget, env.evaluator.arguments, planned, scope)
        except CostExceeded as error:
            attempt.paused = False
            raise _unworkable(f"its step '{name}'", results, error) from None
        except EvaluationError as error:
            attempt.paused = False
            raise _unworkable(f"the argument '{error}' of its step '{name}'", results) from None
        step = call.inner(Kind.STEP, planned.tool, arguments)
        step.policy, step.wait_s = env.policy(), call.wait_s and call.wait_left_s
        step.idempotency_key = f"{attempt.upstream_key}/{name}"
        result = (await env.run(step)).result
        # A step's tool may know a value for personal where the skill's own scan could not.
        if (known := step.pii.known | step.pii.in_result).keys() - call.pii.known.keys():
            pii, tool = call.pii, call.tool
            body, ner = await call.body(), tool.pii == "ner"
            pii.known = pii.known | known
            await env.inspector.scan_request(call, body, tool.argument_fields, pii.known, ner=ner)
        if isinstance(result, Refusal):
            attempt.paused = result.disposition in ("retry", "wait") or result.code in _RESUMABLE
            raise _at_step(result, name, results)
        value = results[name] = jsondata.decode(result)
        if step.answer and step.answer.layout:
            files.update(value_at(value, path) for path in step.answer.layout.binary)
    attempt.paused = False
    try:
        if skill.result:
            value = await metered(budget, env.evaluator.value, skill.result, scope)
    except CostExceeded as error:
        raise _unworkable("its result", results, error) from None
    except EvaluationError:
        raise _unworkable("its result", results) from None
    layout = Layout(binary=tuple(paths_of(value, files))) if files else None
    return Answer(200, jsondata.encode(value), layout=layout)


def _at_step(cause: Refusal, name: str, done: Json) -> Refusal:
    detail = f"The skill stopped at its step '{name}'. {cause.detail}"
    refusal = Refusal(cause.code, detail, reason=f"step {name}", retry_after=cause.retry_after)
    refusal.disposition, refusal.is_replayed = cause.disposition, cause.is_replayed
    refusal.members = cause.members | {"step": name, "steps_done": list(done)}
    return refusal


def _unworkable(what: str, done: Json, limit: CostExceeded | None = None) -> Refusal:
    within = f" within {limit}" if limit else ""
    detail = f"The skill stopped, since {what} cannot be worked out{within}."
    reason = f"{what} exceeded {limit}" if limit else what
    return Refusal(Code.ERR724, detail, reason=reason, steps_done=list(done))
