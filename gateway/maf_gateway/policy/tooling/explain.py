"""Tells one decision step by step. It reads the decision from the record that the gateway made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from maf_gateway.audit.record import AuditRecord
from maf_gateway.controls import levels
from maf_gateway.errors import Refusal
from maf_gateway.pipeline.provenance import reason_for
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.model import CLEARED_FOR_PII, Agent, Rule, Tool
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.dry_run import Played, dry_running
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.tooling.testing import outcome_of

_VERDICTS = {"deny": "deny", "require_approval": "hold", "allow": "pass"}


class Step(NamedTuple):
    verdict: str
    check: str
    finding: str
    place: Place | None = None


async def explain_case(written: SourceMap, case: Case) -> tuple[list[Step], str]:
    """The steps in the gateway's order, as far as the call got, and its outcome."""
    async with dry_running(written) as dry_run:
        played = (await dry_run.play(case))[-1]
    steps = list(_Telling(written, played).steps())
    refusal = played.result
    if isinstance(refusal, Refusal) and all(step.verdict not in ("deny", "hold") for step in steps):
        steps.append(Step(str(played.record.decision), "other", refusal.detail))
    return steps, outcome_of(played)


class _Telling:
    def __init__(self, written: SourceMap, played: Played) -> None:
        self._written, self._played = written, played
        self._record: AuditRecord = played.record
        # A skill ends with its step's code, which is none of its own checks' doing.
        self._by_step = (self._record.reason or "").startswith("step ")
        self._code = None if self._by_step else self._record.code
        self._detail = played.result.detail if isinstance(played.result, Refusal) else ""

    def steps(self) -> Iterator[Step]:
        policy, record = self._written.policy, self._record
        if (agent := policy.agents.get(record.agent or "")) is None:
            yield Step("deny", "agent", "it is not in the policy")
            return
        demoted = ", and demoted" if record.level != agent.level else ""
        at = self._written.agents[agent.name] / "level"
        yield Step("pass", "agent", f"{agent.name} is L{agent.level}{demoted}", at)
        agent = agent.when_demoted if demoted and agent.when_demoted else agent
        if self._code == "ERR712":
            yield Step("deny", "task", "an earlier call closed it")
        elif record.target:
            yield from self._rules(agent.rules_for_message_to(record.target))
            if not self._code:
                yield from self._masking(policy.agents[record.target], "payload")
        elif tool := policy.tools.get(record.tool or ""):
            yield from self._call(agent, tool)
        elif self._code == "ERR711":
            yield Step("deny", "tool", "it is not registered: an alert is raised, the task closed")

    def _call(self, agent: Agent, tool: Tool) -> Iterator[Step]:
        code, record, at = self._code, self._record, self._written.tools[tool.name]
        yield Step("pass", "tool", f"{tool.name} is registered, and is {tool.effect}", at)
        granted = self._written.grant(agent.name, tool.name)
        if code == "ERR702":
            yield Step("deny", "grant", f"{agent.name} does not have it", granted)
            return
        yield Step("pass", "grant", f"{agent.name} has it", granted)
        if code == "ERR713":
            yield Step("deny", "enabled", "the tool is switched off", at / "enabled")
            return
        if code in ("ERR721", "ERR722", "ERR723"):
            yield Step("deny", "arguments", self._detail, at / "input_schema")
            return
        if tool.input_schema:
            yield Step("pass", "arguments", "they fit the schema", at / "input_schema")
        grant = agent.grants[tool.name]
        yield from self._rules(grant.call_rules)
        if any(rule.name == record.rule for rule in grant.call_rules) and code == "ERR703":
            return
        yield from self._trust(tool, at / "trusted_arguments")
        if code == "ERR703" and not record.rule:
            return
        if needed := ", ".join(tool.spec.requires):
            if code == "ERR754":
                yield Step("hold", "requires", self._detail, at / "requires")
                return
            yield Step("pass", "requires", f"{needed} has run", at / "requires")
        yield self._level(agent, tool, at)
        if record.approvers:
            yield Step("pass", "approval", f"given by {', '.join(record.approvers)}")
        if code == "ERR751":
            return
        if limit := self._limit(agent, tool, at):
            yield limit
        if code not in (None, "ERR703", "ERR724"):
            return
        yield from self._inner_calls(at)
        if code == "ERR724":
            yield Step("deny", "result", self._detail, at / "output_schema")
        elif not self._by_step:
            yield from self._rules(grant.result_rules)
            if not code and tool.pii == "off":
                yield Step("pass", "masking", "the result is not scanned", at / "pii")
            elif not code:
                yield from self._masking(agent, "result")

    def _rules(self, rules: Iterable[Rule]) -> Iterator[Step]:
        record = self._record
        for rule in rules:
            verdict, finding = "pass", "does not match"
            if would := (record.shadow or {}).get(rule.name):
                finding = f"matches in shadow mode, and would {_VERDICTS[would]}"
            elif rule.name == record.rule and self._code == "ERR703" and record.reason:
                verdict, finding = "deny", f"cannot be judged, so it denies: {record.reason}"
            elif rule.name in (record.matched or ()):
                verdict, finding = _VERDICTS[rule.spec.action], "matches"
            yield Step(verdict, "rule", f"{rule.name} {finding}", self._written.rules[rule.name])

    def _trust(self, tool: Tool, at: Place) -> Iterator[Step]:
        for index, argument in enumerate(tool.trusted_arguments):
            verdict, finding = "pass", f"'{argument.name}' is trusted, or empty"
            if argument.name in (self._record.untrusted or ()):
                verdict = "deny" if argument.denies else "hold"
                finding = reason_for([argument.name])
            named = at / argument.name
            yield Step(verdict, "trust", finding, named if named.node else at / index)

    def _level(self, agent: Agent, tool: Tool, at: Place) -> Step:
        record, weighed = self._record, levels.is_weighed(agent, tool)
        reason = levels.reason_to_hold(agent, tool, record.impact, 0)
        if record.reason == levels.OVER_WITH_EARLIER_CALLS:
            reason = record.reason
        place = self._written.agents[agent.name] / "level"
        figures = ""
        if tool.spec.approval == "always":
            place = at / "approval"
        elif weighed:
            place, threshold = at / "approval_threshold", tool.spec.approval_threshold
            if record.impact is not None and threshold is not None:
                figures = f" (impact {record.impact:g}, threshold {threshold:g})"
        free = f"an L{agent.level} agent needs no approval for this {tool.effect} call"
        return Step("hold" if reason else "pass", "level", (reason or free) + figures, place)

    def _limit(self, agent: Agent, tool: Tool, at: Place) -> Step | None:
        if self._code == "ERR742":
            place, task = (
                self._written.agents[agent.name] / "max_calls_per_task",
                self._written.task,
            )
            own = agent.spec.max_calls_per_task
            if task and (own is None or (self._written.policy.task.max_calls or own) < own):
                place = task / "max_calls"
            return Step("deny", "budget", "the task has made as many calls as it may", place)
        for key in ("rate_limit", "total_rate_limit"):
            if getattr(tool.spec, key).windows():
                if self._code == "ERR741":
                    return Step("deny", "rate", "the limit is reached", at / key)
                return Step("pass", "rate", "the limit has room", at / key)
        return None

    def _inner_calls(self, at: Place) -> Iterator[Step]:
        for inner in self._played.records:
            if inner.parent == self._record.call_id and inner.door == "skill":
                why = inner.rule or inner.reason or inner.code
                verdict = "pass" if inner.decision == "allow" else str(inner.decision)
                place = self._written.rules.get(inner.rule or "", at / "steps")
                yield Step(verdict, "step", f"{inner.tool}{f': {why}' if why else ''}", place)

    def _masking(self, recipient: Agent, what: str) -> Iterator[Step]:
        how = "clear" if recipient.level >= CLEARED_FOR_PII else "masked"
        at = self._written.agents[recipient.name] / "level"
        yield Step(
            "pass", "masking", f"{recipient.name} gets personal data in the {what} {how}", at
        )
