"""Who may do what: a row for each grant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from maf_gateway.controls import levels
from maf_gateway.policy.model import CLEARED_FOR_PII, Agent, Grant, Rule
from maf_gateway.policy.tooling.source_map import SourceMap


class Permission(NamedTuple):
    agent: str
    level: str
    tool: str
    effect: str
    call: str
    personal_data: str
    subject_to: str
    granted_at: str


def permissions(written: SourceMap) -> Iterator[Permission]:
    for agent in written.policy.agents.values():
        level = f"L{agent.level}"
        for name, grant in agent.grants.items():
            tool, at = grant.tool, str(written.grant(agent.name, name))
            clear = agent.level >= CLEARED_FOR_PII or tool.pii == "off"
            seen, terms = "clear" if clear else "masked", ", ".join(_terms(grant)) or "-"
            yield Permission(
                agent.name, level, name, tool.effect, _how(agent, grant), seen, terms, at
            )
        at = str(written.agents[agent.name] / "models")
        for name in agent.model_grants:
            seen = "clear" if written.policy.models[name].spec.cleared_for_pii else "masked"
            yield Permission(agent.name, level, name, "model", "runs", seen, "-", at)
        if not (agent.grants or agent.model_grants):
            yield Permission(agent.name, level, "-", "-", "-", "-", "-", at)


def always_matches(rule: Rule) -> bool:
    condition = rule.spec.condition
    return rule.binds and not (condition.when or condition.data_contains)


def _how(agent: Agent, grant: Grant) -> str:
    tool = grant.tool
    certain = {rule.spec.action for rule in grant.call_rules if always_matches(rule)}
    if not tool.spec.enabled:
        return "switched off"
    if "deny" in certain:
        return "denied"
    least = 0 if tool.impact else None
    if "require_approval" in certain or levels.reason_to_hold(agent, tool, least, 0):
        return "held"
    if levels.is_weighed(agent, tool):
        return f"held from impact {tool.spec.approval_threshold:g}"
    return "runs"


def _terms(grant: Grant) -> Iterator[str]:
    yield from (rule.name for rule in (*grant.call_rules, *grant.result_rules) if rule.binds)
    yield from (f"trusted {argument.name}" for argument in grant.tool.trusted_arguments)
    yield from (f"after {name}" for name in grant.tool.spec.requires)
