"""What a rule or a custom check judges: one stage of a call, as its condition sees it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from maf_gateway import bodies
from maf_gateway.call import Call, Kind
from maf_gateway.checks.reveal import types_not_allowed
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.model import Rule
from maf_gateway.policy.schema.spec import Stage


class Subject(NamedTuple):
    stage: Stage
    noun: str
    scope: dict[str, Any]
    """A condition's variables, apart from `agent`."""
    types: Collection[str]
    """The types of personal data that it holds."""
    is_failure: bool = False

    @property
    def denial(self) -> str:
        return f"Policy does not allow this {self.noun}. Do not try to work around it."

    def too_costly(self, error: CostExceeded) -> str:
        return f"Policy cannot check this {self.noun}. Checking it would exceed {error}."

    def concerns(self, rule: Rule) -> bool:
        """A condition on the result's fields was written for a success."""
        return not (self.is_failure and rule.when and "result" in rule.when.variables)


async def request_of(call: Call) -> Subject:
    if call.kind is Kind.HANDOFF:
        target, payload = call.policy.agents[call.name], call.arguments["payload"]
        scope = {"target": target.facts[0], "payload": payload}
        return Subject("message", "message", scope, call.scan.types)
    if call.kind is Kind.MODEL:
        scope = {"model": call.policy.models[call.name].facts, "args": call.arguments}
        return Subject("model", "request", scope, call.scan.types)
    types: Collection[str] = ()
    # A restored value only goes back to where it was read, and policy itself fills in others.
    restored = {seen.fingerprint for seen in call.record.restored or ()}
    own = (seen for seen in call.scan.places if seen.field not in call.tool.fill)
    if found := [seen for seen in own if seen.fingerprint not in restored]:
        size = call.scan.size
        types = await bodies.work_on(size, types_not_allowed, call.tool, call.arguments, found)
    return Subject("tool_call", "call", {"tool": call.tool.facts, "args": call.arguments}, types)


def result_of(call: Call) -> Subject:
    assert call.answer
    noun = "result" if call.tool.effect == "read" else "result, although the call did run"
    scope = {"tool": call.tool.facts, "args": call.arguments, "result": call.result.value}
    types: Collection[str] = call.result_scan.types if call.result_scan else ()
    if call.head_scan:
        types = {*types, *call.head_scan.types}
    is_failure = call.answer.status >= 300 or call.answer.resolved
    return Subject("tool_result", noun, scope, types, is_failure)
