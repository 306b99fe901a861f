"""Decides each recorded call with the gateway's own controls, and keeps what they remember."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from maf_gateway.audit.record import AuditRecord, PiiFinding
from maf_gateway.controls import grants, levels, limits, reveal, rules
from maf_gateway.errors import Decision, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import TrustedArgument
from maf_gateway.policy.model import Agent, Grant, Policy, Rule, Tool
from maf_gateway.policy.tooling.dry_run import require_sendable
from maf_gateway.policy.tooling.simulation import masked
from maf_gateway.policy.tooling.simulation.traffic import ended
from maf_gateway.policy.tooling.simulation.trust import Said
from maf_gateway.state import trust
from maf_pii import Fields

_GRAVITY = {"allow": 0, "hold": 1, "deny": 2}


class Ruling(NamedTuple):
    decision: Decision
    cause: str
    sure: bool = True


_ALLOWED = Ruling("allow", "")


@dataclass
class _Task:
    said: Said = field(default_factory=Said)
    done: set[str] = field(default_factory=set)
    calls: Counter[str | None] = field(default_factory=Counter)
    impact: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    closed_at: float = math.inf
    ends_at: float = math.inf


class Judge:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._tasks: dict[tuple[str | None, str | None], _Task] = defaultdict(_Task)
        self._demoted: set[str | None] = set()
        self._admitted: dict[str, deque[float]] = {}

    def note_action(self, record: AuditRecord) -> None:
        if record.decision == "deny":
            return
        if record.action == "demote":
            self._demoted.add(record.agent)
        elif record.action == "restore":
            self._demoted.discard(record.agent)
        elif record.action == "open_task" and self._policy.trusts_requests:
            self._task(record).said.note_request(self._policy, record.arguments)
        elif record.action == "close_task":
            self._tasks.pop(_task_key(record), None)

    def note_run(self, record: AuditRecord) -> None:
        """For a call that succeeded then, and that this policy would not deny."""
        if record.task and (tool := self._policy.tools.get(record.tool or "")):
            if tool.is_prerequisite:
                self._task(record).done.add(tool.name)
            if tool.trusted_fields:
                self._task(record).said.note_result(tool, record.arguments, record.result)

    def decide(self, record: AuditRecord) -> Ruling:
        """The gravest ruling. Of equally grave ones, the first that is sure."""
        return max(self._rulings(record), key=lambda r: (_GRAVITY[r.decision], r.sure))

    def _rulings(self, record: AuditRecord) -> Iterator[Ruling]:
        yield _ALLOWED
        if (agent := self._policy.agents.get(record.agent or "")) is None:
            yield Ruling("deny", "the agent is not in the policy")
            return
        if agent.when_demoted and agent.name in self._demoted:
            agent = agent.when_demoted
        if agent.spec.require_task_token and not record.task_shared:
            yield Ruling("deny", "the agent needs a token that is bound to a task")
        elif record.time.timestamp() > self._task(record).closed_at:
            yield Ruling("deny", "a call to an unregistered tool closed the task")
        elif record.kind == "message":
            yield from self._message(agent, record)
        elif record.tool is None or record.tool not in self._policy.tools:
            if record.task:
                self._task(record).closed_at = ended(record)
            yield Ruling("deny", "the tool is not registered")
        else:
            try:
                grant = grants.require_grant(agent, record.tool)
            except Refusal as refusal:
                cause = f"the rule '{refusal.rule}'" if refusal.rule else refusal.code.title.lower()
                yield Ruling("deny", cause)
            else:
                yield from self._call(agent, grant, record)

    def _message(self, agent: Agent, record: AuditRecord) -> Iterator[Ruling]:
        if (target := self._policy.agents.get(record.target or "")) is None:
            yield Ruling("deny", "the target is not in the policy")
            return
        message = record.arguments
        payload = message if masked.is_lost(message) else message["payload"]
        checks = agent.rules_for_message_to(target.name)
        seen = self._sightings(checks, message, record.in_arguments, None)
        scope = {"agent": agent.facts[0], "target": target.facts[0], "payload": payload}
        yield from _by_rules(checks, scope, {sighting.type for sighting in seen})

    def _call(self, agent: Agent, grant: Grant, record: AuditRecord) -> Iterator[Ruling]:
        tool, arguments, task = grant.tool, record.arguments, self._task(record)
        scope = {"agent": agent.facts[0], "tool": tool.facts, "args": arguments}
        seen = self._sightings(
            grant.call_rules, arguments, record.in_arguments, tool.argument_fields
        )
        rulings = [
            *_by_schema(tool, record),
            *_by_rules(grant.call_rules, scope, reveal.types_not_allowed(tool, arguments, seen)),
            *_by_trust(tool, record, task.said),
            *(
                Ruling("hold", f"'{n}' has not run")
                for n in tool.spec.requires
                if n not in task.done
            ),
        ]
        impact, by_level = _by_level(agent, tool, arguments, task.impact[tool.name])
        yield from (rulings := rulings + by_level)
        if not any(ruling.sure for ruling in rulings):
            if full := self._admit(agent, tool, record, task):
                yield Ruling("deny", full)
            elif impact and not (_gave_back(record) or rulings):
                task.impact[tool.name] += impact
                if not record.task:
                    window_s = self._policy.approvals.impact_window_s
                    task.ends_at = min(task.ends_at, record.time.timestamp() + window_s)
        yield from self._result(grant, record, scope)

    def _result(
        self, grant: Grant, record: AuditRecord, scope: Mapping[str, Json]
    ) -> Iterator[Ruling]:
        """A call that was never sent has no result to judge."""
        status, checks = record.tool_status or 0, grant.result_rules
        if status // 100 == 4:
            checks = tuple(r for r in checks if not (r.when and "result" in r.when.variables))
        elif status // 100 != 2 or record.code == "ERR724":
            return
        seen = self._sightings(checks, record.result, record.in_result, grant.tool.result_fields)
        yield from _by_rules(checks, {**scope, "result": record.result}, {s.type for s in seen})
        if masked.is_lost(record.result) and not record.in_result:
            scanning = (rule for rule in checks if rule.spec.condition.data_contains)
            yield from (_ruling(rule, sure=False) for rule in scanning if rule.binds)

    def _sightings(
        self,
        checks: Iterable[Rule],
        value: Json,
        seen: list[PiiFinding] | None,
        fields: Fields | None,
    ) -> list[PiiFinding]:
        """What was found then, and what this policy's patterns and labels find in the rest."""
        if not any(rule.spec.condition.data_contains for rule in checks):
            return []
        found = (
            ()
            if masked.is_lost(value)
            else self._policy.scanner.scan(value, fields=fields).findings
        )
        return [*(seen or ()), *(PiiFinding("", finding.type, finding.path) for finding in found)]

    def _admit(self, agent: Agent, tool: Tool, record: AuditRecord, task: _Task) -> str | None:
        """A call was admitted somewhere between its start and its end, and gets that doubt."""
        budgets = {None: self._policy.task.max_calls, agent.name: agent.spec.max_calls_per_task}
        if record.task and any(most and task.calls[key] >= most for key, most in budgets.items()):
            return "the task's budget of calls"
        quotas = limits.rates(agent.name, tool)
        windows = [self._admitted.setdefault(q.key, deque(maxlen=q.limit)) for q in quotas]
        for quota, starts in zip(quotas, windows, strict=True):
            while starts and ended(record) - starts[0] >= quota.seconds:
                starts.popleft()
            if len(starts) == quota.limit and ended(record) - min(starts) < quota.seconds:
                return "the rate limit"
        for starts in windows:
            starts.append(record.time.timestamp())
        task.calls.update(budgets.keys())
        return None

    def _task(self, record: AuditRecord) -> _Task:
        """An agent's calls that name no task share one, for as long as their impact adds up."""
        key = _task_key(record)
        if record.time.timestamp() >= self._tasks[key].ends_at:
            del self._tasks[key]
        return self._tasks[key]


def _task_key(record: AuditRecord) -> tuple[str | None, str | None]:
    return record.task, None if record.task_shared else record.agent


def _gave_back(record: AuditRecord) -> bool:
    return record.code == "ERR761" or (record.code == "ERR762" and not record.sent)


def _ruling(rule: Rule, *, sure: bool) -> Ruling:
    return Ruling("deny" if rule.spec.action == "deny" else "hold", f"the rule '{rule.name}'", sure)


def _by_rules(
    checks: Iterable[Rule], scope: Mapping[str, Json], types: Collection[str]
) -> Iterator[Ruling]:
    for rule in (rule for rule in checks if rule.binds):
        legible = masked.legible(rule.when, scope) if rule.when else scope
        verdict = rules.decide([rule], legible, types, "call")
        if not (verdict.denial and verdict.denial.reason):
            yield from [_ruling(rule, sure=True)] if verdict.matched else ()
        elif legible is scope:
            yield Ruling("deny", f"the rule '{rule.name}', whose condition fails")
        else:
            yield _ruling(rule, sure=False)


def _by_schema(tool: Tool, record: AuditRecord) -> Iterator[Ruling]:
    arguments = record.arguments
    fits = masked.fits(tool.input_schema, arguments) if tool.input_schema else True
    hidden = masked.is_lost(arguments) or masked.is_masked(arguments)
    if fits and hidden and record.code == "ERR722":
        fits = None
    elif fits and not hidden:
        try:
            require_sendable(tool, arguments)
        except Refusal:
            fits = False
    if not fits:
        yield Ruling("deny", "the input schema", sure=fits is False)


def _by_trust(tool: Tool, record: AuditRecord, said: Said) -> Iterator[Ruling]:
    verdicts: list[tuple[TrustedArgument, bool | None]]
    if masked.is_lost(record.arguments):
        verdicts = [(argument, None) for argument in tool.trusted_arguments]
    else:
        untrusted = record.untrusted or ()
        verdicts = [
            (doubt.argument, said.vouches(doubt, was_untrusted=doubt.argument.name in untrusted))
            for doubt in trust.unlisted_values(tool, record.arguments)
        ]
    for argument, vouched in verdicts:
        if not vouched:
            cause = f"the trusted argument '{argument.name}'"
            yield Ruling("deny" if argument.denies else "hold", cause, sure=vouched is False)


def _by_level(
    agent: Agent, tool: Tool, arguments: Json, so_far: float
) -> tuple[float | None, list[Ruling]]:
    """With the impact that counts toward the threshold."""
    scope = {"args": arguments}
    weighed = levels.is_weighed(agent, tool)
    if weighed and tool.impact and masked.legible(tool.impact, scope) is not scope:
        reason = levels.reason_to_hold(agent, tool, 0, so_far)
        return None, [Ruling("hold", reason or "the impact", sure=reason is not None)]
    impact = levels.impact_of(tool, arguments) if weighed else None
    reason = levels.reason_to_hold(agent, tool, impact, so_far)
    return impact, [Ruling("hold", reason)] if reason else []
