"""A team's own checks. They can deny or hold a call, and never allow what another check refuses."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.audit.record import CheckAnswer
from maf_gateway.call import Call, Kind
from maf_gateway.checks.subject import Subject, request_of, result_of
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.findings import Hold
from maf_gateway.masking import Masked
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.model import CLEARED_FOR_PII, CustomCheck, Rule
from maf_gateway.principal import User

MAX_REASON = 500

_GRAVITY = ("allow", "hold", "error", "deny")
_ACTIONS = {"deny": "deny", "error": "deny", "hold": "require_approval"}


async def custom_checks(call: Call, env: Environment) -> None:
    """The policy's `checks` of stage `tool_call`, `model` or `message` judge the request."""
    if call.policy.checks and (checks := _covering(call, is_result=False)):
        await _judge(call, env, checks, await request_of(call))


async def custom_result_checks(call: Call, env: Environment) -> None:
    """The policy's `checks` of stage `tool_result` judge the result."""
    if call.policy.checks and (checks := _covering(call, is_result=True)):
        # Even with `pii: off`, a check gets the result masked.
        call.result_scan = call.result_scan or await env.inspector.scan_result(call)
        subject = result_of(call)
        await _judge(call, env, [c for c in checks if subject.concerns(c.trigger)], subject)


def _covering(call: Call, *, is_result: bool) -> list[CustomCheck]:
    is_message = call.kind is Kind.HANDOFF
    stage = "message" if is_message else "model" if call.kind is Kind.MODEL else "tool_call"
    return [
        check
        for check in call.policy.checks
        if (rule := check.trigger).spec.stage == ("tool_result" if is_result else stage)
        and rule.covers(call.agent)
        and (rule.covers_target(call.name) if is_message else rule.covers_tool(call.tool))
    ]


async def _judge(call: Call, env: Environment, checks: list[CustomCheck], subject: Subject) -> None:
    # The conditions share a budget, so they take turns.
    triggers = [await _trigger(call, env, check.trigger, subject) for check in checks]
    asking = map(partial(_answer, call, env, subject), checks, triggers)
    answers = await asyncio.gather(*asking)
    record, refusals = call.record, []
    for check, trigger, answer in zip(checks, triggers, answers, strict=True):
        name, at = check.spec.name, ("checks", check.spec.name)
        if answer is None:
            call.note(f"{name} is not asked: its condition does not match", *at)
            continue
        # Each event of a stream is judged, and the record keeps the gravest answer.
        record.checks = record.checks or {}
        record.checks[name] = max(answer, record.checks.get(name, answer), key=_gravity)
        said = f"{name} failed" if answer.decision == "error" else f"{name} says {answer.decision}"
        said += f": {answer.reason}" if answer.reason else ""
        if answer.decision == "allow":
            call.note(said, *at)
        elif check.spec.mode == "shadow":
            record.shadow = (record.shadow or {}) | {name: _ACTIONS[answer.decision]}
            call.note(f"in shadow mode, {said}", *at)
        elif answer.decision == "hold":
            call.holds += (Hold("custom_check", f"the check {said}", name),)
            call.note(said, *at, verdict="hold")
        else:
            call.note(said, *at, verdict="deny")
            detail = subject.too_costly(trigger) if isinstance(trigger, CostExceeded) else None
            denial = Refusal(Code.ERR703, detail or subject.denial, reason=answer.reason)
            refusal = denial if answer.decision == "deny" else unavailable(f"the check {said}")
            refusal.rule = name
            refusals.append(refusal)
    if refusals:
        raise min(refusals, key=lambda refusal: refusal.code is not Code.ERR703)


async def _trigger(call: Call, env: Environment, rule: Rule, subject: Subject) -> bool | Exception:
    budget, test = budget_for(call, rule), env.evaluator.matches
    try:
        return await metered(budget, test, call, rule, subject.scope, subject.types)
    except (CostExceeded, EvaluationError) as error:
        return error


async def _answer(
    call: Call, env: Environment, subject: Subject, check: CustomCheck, trigger: bool | Exception
) -> CheckAnswer | None:
    if isinstance(trigger, Exception):
        how = "exceeded" if isinstance(trigger, CostExceeded) else "failed:"
        return CheckAnswer("deny", check.version, f"the condition {how} {trigger}")
    if not trigger:
        return None
    # A demoted agent is asked about at both of its levels, so that a demotion never allows more.
    asking = (_ask(call, env, check, subject, facts) for facts in call.agent.facts)
    return max(await asyncio.gather(*asking), key=_gravity)


async def _ask(
    call: Call, env: Environment, check: CustomCheck, subject: Subject, agent: Mapping[str, Any]
) -> CheckAnswer:
    level = CLEARED_FOR_PII if check.spec.cleared_for_pii else None
    question = {
        "stage": subject.stage,
        "check": check.spec.name,
        "call_id": call.id,
        "agent": agent["name"],
        "level": agent["level"],
        "task": call.record.task,
        "user": call.user and await _user(call, env, call.user, is_cleared=bool(level)),
        "tool": None,
        "arguments": await _shown(call.scan, level),
        {"message": "target", "model": "model"}.get(subject.stage, "tool"): call.name,
    }
    if subject.stage == "tool_result" and call.answer and call.result_scan:
        question |= {"status": call.answer.status, "result": await _shown(call.result_scan, level)}
    elif subject.stage == "message":
        question["payload"] = jsondata.decode(question["arguments"]).get("payload")
    try:
        proxy = call.policy.outbound_proxy
        verdict = await env.custom_checks.ask(check, jsondata.encode(question), call.id, proxy)
    except Unavailable as error:
        return CheckAnswer("error", check.version, str(error))
    if verdict.decision == "hold" and subject.stage != "tool_call":
        return CheckAnswer("error", check.version, "a hold works at stage tool_call alone")
    # Masked before it is cut, since half of a value might not be found.
    reason = verdict.reason and env.echoes.of(call.policy).clean(verdict.reason)[0]
    reason = reason and (await env.inspector.mask_text(call, reason))[:MAX_REASON]
    return CheckAnswer(verdict.decision, check.version, reason or None)


async def _user(call: Call, env: Environment, user: User, *, is_cleared: bool) -> dict[str, Any]:
    if is_cleared:
        return user.facts
    known = {} if user.label == user.id else {user.label: user.id}
    return {"id": user.label, "claims": await env.inspector.mask_value(call, user.claims, known)}


async def _shown(scan: Masked, level: int | None) -> msgspec.Raw:
    return msgspec.Raw(
        await bodies.work_on(scan.size, scan.for_level, level) if level else scan.hidden
    )


def _gravity(answer: CheckAnswer) -> int:
    return _GRAVITY.index(answer.decision)
