"""Warnings about a policy that is valid but risky."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.diagnostics import Diagnostic, Place
from maf_gateway.policy.model import AUTONOMOUS, CLEARED_FOR_PII, Agent, Grant, Policy, Rule, Tool
from maf_gateway.policy.tooling.source_map import SourceMap

_MOST_NAMED = 3


def risks(written: SourceMap) -> list[Diagnostic]:
    kinds = (_dead_rules, _irreversible_writes, _egress_risks, _unbound_budgets, _uncovered_models)
    found = (risk for kind in kinds for risk in kind(written))
    warnings = [Diagnostic(place.file, place.line, message) for place, message in found]
    return sorted({*written.policy.warnings, *warnings})


def _dead_rules(written: SourceMap) -> Iterator[tuple[Place, str]]:
    for rule in written.policy.rules:
        why = "no agent that it names is granted a tool that it covers"
        if rule.spec.stage == "model":
            why = "no agent that it names is granted a model that it covers"
        elif rule.spec.stage == "message" or rule.spec.condition.tool_whitelist is not None:
            why = "no agent has both a name and a level that it lists"
        for scope in _scopes(written.policy, rule):
            if _may_hold(rule, scope):
                break
            why = "its 'when' is false for every agent and tool that it covers"
        else:
            yield written.rules[rule.name], f"the rule '{rule.name}' can never match: {why}"


def _scopes(policy: Policy, rule: Rule) -> Iterator[dict[str, Any]]:
    """What a condition can see of each call that the rule covers, before the call is made."""
    for listed in policy.agents.values():
        for agent in filter(None, (listed, listed.when_demoted)):
            if not any(rule.covers_agent(agent.name, at) for at in (agent.level, listed.level)):
                continue
            if rule.spec.condition.tool_whitelist is not None:
                yield {}
            elif rule.spec.stage == "message":
                targets = (t for t in policy.agents.values() if rule.covers_target(t.name))
                yield from (
                    {"agent": agent.facts[0], "target": target.facts[0]} for target in targets
                )
            elif rule.spec.stage == "model":
                models = (policy.models[name] for name in agent.model_grants)
                covered = (model for model in models if rule.covers_tool(model.tool))
                yield from ({"agent": agent.facts[0], "model": model.facts} for model in covered)
            else:
                tools = (g.tool for g in agent.grants.values() if rule.covers_tool(g.tool))
                yield from ({"agent": agent.facts[0], "tool": tool.facts} for tool in tools)


def _may_hold(rule: Rule, scope: Mapping[str, Any]) -> bool:
    if rule.when:
        # Reading the unknown fails, unless the rest of the condition settles it.
        with suppress(EvaluationError):
            return rule.when.evaluate(scope) is not False
    return True


def _irreversible_writes(written: SourceMap) -> Iterator[tuple[Place, str]]:
    policy = written.policy
    autonomous = [agent for agent in policy.agents.values() if agent.level == AUTONOMOUS]
    for name, tool in policy.tools.items():
        if tool.effect == "mutating" and not (tool.rollback or tool.is_skill):
            free = [a.name for a in autonomous if name in a.grants and not _gated(a.grants[name])]
            if free:
                yield (
                    written.tools[name],
                    f"{_some(free)} (L5) can run '{name}' with no approval, and it has no "
                    "rollback; add one, or 'approval: always'",
                )


def _egress_risks(written: SourceMap) -> Iterator[tuple[Place, str]]:
    for agent in written.policy.agents.values():
        sources = [name for name, grant in agent.grants.items() if _shows_pii(agent, grant.tool)]
        exits = [
            name
            for name, grant in agent.grants.items()
            if any(source != name for source in sources) and _is_unguarded_egress(grant)
        ]
        if exits:
            yield (
                written.agents[agent.name],
                f"'{agent.name}' can read personal data from {_some(sources)} and pass it to the "
                f"external {_some(exits)} with no rule between; add a rule with data_contains, "
                "or set 'external: false' on tools that are your own",
            )


def _uncovered_models(written: SourceMap) -> Iterator[tuple[Place, str]]:
    for rule in written.policy.rules:
        condition = rule.spec.condition
        if rule.spec.stage != "tool_call" or condition.tool_invokes_network is False:
            continue
        uncovered = [
            name
            for agent in written.policy.agents.values()
            if rule.covers_agent(agent.name, agent.level)
            for name, grant in agent.model_grants.items()
            if _denied_types([rule]) - _denied_types(grant.call_rules)
        ]
        if models := list(dict.fromkeys(uncovered)):
            cleared = any(written.policy.models[name].spec.cleared_for_pii for name in models)
            yield (
                written.rules[rule.name],
                f"the rule '{rule.name}' does not judge prompts, so such data still goes to the "
                f"model {_some(models)}{'' if cleared else ', masked'}; to refuse it, add a deny "
                "rule with 'stage: model' and the same data_contains",
            )


def _denied_types(rules: Iterable[Rule]) -> set[str]:
    denying = (rule for rule in rules if rule.binds and rule.spec.action == "deny")
    return {name for rule in denying for name in rule.spec.condition.data_contains or ()}


def _unbound_budgets(written: SourceMap) -> Iterator[tuple[Place, str]]:
    advice = (
        "by naming no task, or a new one for each call; set 'require_task_token: true' on the "
        "agent, and give it tokens from POST /v1/tasks"
    )
    free = [agent for agent in written.policy.agents.values() if not agent.spec.require_task_token]
    for shared, own in (("max_calls", "max_calls_per_task"), ("max_tokens", "max_tokens_per_task")):
        for agent in free:
            if getattr(agent.spec, own):
                yield written.agents[agent.name] / own, f"'{agent.name}' can escape {own} {advice}"
        names = [a.name for a in free if a.model_grants or (a.grants and shared == "max_calls")]
        at = written.place(("task", shared))
        if at and names and getattr(written.policy.task, shared):
            yield at, f"{_some(names)} can escape task.{shared} {advice}"


def _shows_pii(agent: Agent, tool: Tool) -> bool:
    is_pii_tool = tool.spec.permission_level == CLEARED_FOR_PII or (
        tool.effect == "read" and tool.spec.permission_level > CLEARED_FOR_PII
    )
    labelled = any(
        label != "exempt" and not path.startswith("args.")
        for path, label in tool.spec.pii_fields.items()
    )
    return (is_pii_tool or labelled) and (agent.level >= CLEARED_FOR_PII or tool.pii == "off")


def _is_unguarded_egress(grant: Grant) -> bool:
    watched = any(rule.binds and rule.spec.condition.data_contains for rule in grant.call_rules)
    takes_arguments = grant.tool.spec.input_schema != {}
    return grant.tool.external and takes_arguments and not (watched or _gated(grant))


def _gated(grant: Grant) -> bool:
    """No call gets through without a person."""
    tool = grant.tool.spec
    by_rule = any(
        rule.binds and not (rule.when or rule.spec.condition.data_contains)
        for rule in grant.call_rules
    )
    return by_rule or tool.approval == "always" or not tool.enabled


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + more
