"""Decides a call, result or message by the policy's rules. Deny beats hold beats allow."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.model import Rule


class Verdict(NamedTuple):
    denial: Refusal | None
    held_by: str | None
    allowed_by: str | None
    matched: list[str]
    shadow: dict[str, str]
    """What each shadow rule that matched would have done."""


def decide(
    rules: Iterable[Rule], scope: Mapping[str, Any], types: Collection[str], subject: str
) -> Verdict:
    """`types` are the kinds of personal data present; `subject` names what is judged."""
    denial = held_by = allowed_by = None
    matched = []
    shadow: dict[str, str] = {}
    for rule in rules:
        written = rule.spec
        action, reason = written.action, None
        if written.condition.tool_whitelist is not None:
            action = "deny"
        try:
            if not _matches(rule, scope, types):
                continue
        except EvaluationError as error:
            if action == "allow":
                continue
            action, reason = "deny", f"the condition failed: {error}"

        matched.append(rule.name)
        if written.mode == "shadow":
            shadow[rule.name] = action
        elif action == "deny":
            alert = written.effect == "block_and_alert"
            # Of several denials, one that alerts is kept, so that no alert is lost.
            if denial is None or (alert and not denial.alert):
                detail = f"Policy does not allow this {subject}. Do not try to work around it."
                denial = Refusal(Code.ERR703, detail, rule=rule.name, reason=reason, alert=alert)
        elif action == "require_approval":
            held_by = held_by or rule.name
        else:
            allowed_by = allowed_by or rule.name
    return Verdict(denial, held_by, allowed_by, matched, shadow)


def _matches(rule: Rule, scope: Mapping[str, Any], types: Collection[str]) -> bool:
    wanted = rule.spec.condition.data_contains
    if wanted is not None and not (types and any(name in types for name in wanted)):
        return False
    if rule.when is None:
        return True
    matched = rule.when.evaluate(scope)
    if not isinstance(matched, bool):
        raise EvaluationError("not a boolean")
    return matched
