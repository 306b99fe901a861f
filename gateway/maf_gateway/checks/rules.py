"""Decides a request or a result by the policy's rules. Deny beats hold beats allow."""

from __future__ import annotations

from collections.abc import Iterable

from maf_gateway.call import Call, Kind
from maf_gateway.checks.subject import Subject, request_of, result_of
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Decision, Refusal
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.findings import Hold
from maf_gateway.policy.cel.cost import NO_BUDGET, CostExceeded, Paused
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.model import Rule

_DECISIONS: dict[str, Decision] = {"deny": "deny", "require_approval": "hold", "allow": "allow"}


async def rules(call: Call, env: Environment) -> None:
    """The rules of stage `tool_call`, `model` or `message` judge the request."""
    if call.kind is Kind.HANDOFF:
        checks: Iterable[Rule] = call.agent.rules_for_message_to(call.name)
    else:
        checks = call.grant.call_rules
    if checks:
        await _judge(call, env, checks, await request_of(call))


async def result_rules(call: Call, env: Environment) -> None:
    """The rules of stage `tool_result` judge the result."""
    if checks := call.grant.result_rules:
        subject = result_of(call)
        await _judge(call, env, filter(subject.concerns, checks), subject)


async def _judge(call: Call, env: Environment, checks: Iterable[Rule], subject: Subject) -> None:
    record, denial, allowed_by = call.record, None, None
    test, scope, types = env.evaluator.matches, subject.scope, subject.types
    for rule in checks:
        name, written, at = rule.name, rule.spec, ("policy", rule.name)
        action = "deny" if written.condition.tool_whitelist is not None else written.action
        reason = detail = None
        try:
            try:
                matches = test(call, rule, scope, types, NO_BUDGET)
            except Paused:
                matches = await metered(budget_for(call, rule), test, call, rule, scope, types)
        except CostExceeded as error:
            matches, reason, action = action != "allow", f"the condition exceeded {error}", "deny"
            detail = subject.too_costly(error)
        except EvaluationError as error:
            matches, reason, action = action != "allow", f"the condition failed: {error}", "deny"
        if reason:
            record.rule_errors = (record.rule_errors or {}) | {name: reason}
        if not matches:
            if call.trace is not None:
                call.note(f"{name} does not match", *at)
            continue

        # Each event of a stream is judged, and may match the same rules.
        if name not in (record.matched or ()):
            record.matched = [*(record.matched or ()), name]
        decision = _DECISIONS[action]
        if written.mode == "shadow":
            record.shadow = (record.shadow or {}) | {name: action}
            call.note(f"{name} matches in shadow mode, and would {decision}", *at)
            continue
        call.note(f"{name}: {reason}" if reason else f"{name} matches", *at, verdict=decision)
        if decision == "deny":
            alert = written.effect == "block_and_alert"
            # Of several denials, one that alerts is kept, so that no alert is lost.
            if denial is None or (alert and not denial.alert):
                detail = detail or subject.denial
                denial = Refusal(Code.ERR703, detail, rule=name, reason=reason, alert=alert)
        elif decision == "hold":
            call.holds += (Hold("rule", None, name),)
        else:
            allowed_by = allowed_by or name
    if denial:
        raise denial
    record.rule = record.rule or allowed_by
