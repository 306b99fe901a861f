"""Warnings about a policy that is valid but risky."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.policy.diagnostics import Diagnostic, Place, some
from maf_gateway.policy.model import (
    AUTONOMOUS,
    CLEARED_FOR_PII,
    Agent,
    Grant,
    Model,
    Policy,
    Rule,
    Tool,
)
from maf_gateway.policy.tooling.near_misses import near_misses
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_pii import OPTIONAL_TYPES

_COST_LIMIT = 100_000


def risks(written: SourceMap) -> list[Diagnostic]:
    kinds = (
        _dead_rules,
        _irreversible_writes,
        _egress_risks,
        _card_risks,
        _unbound_budgets,
        _uncovered_models,
        _ungranted_models,
        _unmasked_names,
        _types_not_sought,
        near_misses,
    )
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
            if _holds(rule, **scope) is not False:
                break
            why = "its 'when' is false for every agent and tool that it covers"
        else:
            yield written.rules[rule.name], f"the rule '{rule.name}' can never match: {why}"


def _scopes(policy: Policy, rule: Rule) -> Iterator[dict[str, Any]]:
    """What a condition can see of each call that the rule covers, before the call is made."""
    for agent in filter(rule.covers, _at_each_level(policy)):
        if rule.spec.condition.tool_whitelist is not None:
            yield {}
        elif rule.spec.stage == "message":
            targets = (t for t in policy.agents.values() if rule.covers_target(t.name))
            yield from ({"agent": agent.facts[0], "target": t.facts[0]} for t in targets)
        elif rule.spec.stage == "model":
            models = (policy.models[name] for name in agent.model_grants)
            covered = (model for model in models if rule.covers_tool(model.tool))
            yield from ({"agent": agent.facts[0], "model": model.facts} for model in covered)
        else:
            tools = (g.tool for g in agent.grants.values() if rule.covers_tool(g.tool))
            yield from ({"agent": agent.facts[0], "tool": tool.facts} for tool in tools)


def _at_each_level(policy: Policy) -> Iterator[Agent]:
    for agent in policy.agents.values():
        yield from filter(None, (agent, agent.when_demoted))


def _holds(rule: Rule, **scope: Any) -> bool | None:
    """None if the rule's `when` depends on more than the scope gives."""
    try:
        return rule.when is None or bool(rule.when.evaluate(scope, Budget(_COST_LIMIT)))
    except (CostExceeded, EvaluationError):
        return None


def _irreversible_writes(written: SourceMap) -> Iterator[tuple[Place, str]]:
    policy = written.policy
    autonomous = [agent for agent in policy.agents.values() if agent.level == AUTONOMOUS]
    for name, tool in policy.tools.items():
        if tool.effect == "mutating" and not (tool.rollback or tool.is_skill):
            free = [a.name for a in autonomous if name in a.grants and not _gated(a.grants[name])]
            if free:
                yield (
                    written.tools[name],
                    f"{some(free)} (L5) can run '{name}' with no approval, and it has no "
                    "rollback; add one, or 'approval: always'",
                )


def _egress_risks(written: SourceMap) -> Iterator[tuple[Place, str]]:
    """Agents that one line defines, and that have the same tools, share a warning."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for agent in written.policy.agents.values():
        sources = [name for name, grant in agent.grants.items() if _shows_pii(agent, grant.tool)]
        exits = [
            name
            for name, grant in agent.grants.items()
            if any(source != name for source in sources) and _is_unguarded_egress(agent, grant)
        ]
        if exits:
            line = str(written.agents[agent.name].place)
            alike.setdefault((line, some(sources), some(exits)), []).append(agent.name)
    for (_, reads, external), names in alike.items():
        yield (
            written.agents[names[0]].place,
            f"{some(names)} can read personal data from {reads} and pass it to the external "
            f"{external} with no rule between; add a rule with data_contains, such as "
            "[credit_card], or set 'external: false' on tools that are your own",
        )


def _card_risks(written: SourceMap) -> Iterator[tuple[Place, str]]:
    """Trusted arguments say where a call may go, and not what it may carry there."""
    senders: dict[str, list[str]] = {}
    for agent in written.policy.agents.values():
        tools = [grant.tool for grant in agent.grants.values()]
        if agent.level >= CLEARED_FOR_PII or any(tool.pii == "off" for tool in tools):
            for name, grant in agent.grants.items():
                if _can_carry_cards(agent, grant):
                    senders.setdefault(name, []).append(agent.name)
    for name, agents in senders.items():
        yield (
            written.tools[name],
            f"{some(agents)} can send a card number to a trusted recipient through '{name}'; add "
            "a rule with 'action: deny' and 'data_contains: [credit_card]', as in policies/starter",
        )


def _can_carry_cards(agent: Agent, grant: Grant) -> bool:
    guarded = grant.tool.trusted_arguments
    if not guarded or _gated(grant) or _is_watched(agent, grant, "credit_card"):
        return False
    closed = {one.name for one in guarded if not one.only or "credit_card" in one.only}
    schema = grant.tool.input_schema.document if grant.tool.input_schema else {}
    return "*" not in closed and any(
        name not in closed and _may_be_text(inner)
        for name, inner in schema.get("properties", {}).items()
    )


def _may_be_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    types = schema.get("type", "string")
    is_fixed = schema.keys() & {"enum", "const"}
    return not is_fixed and any(kind in types for kind in ("string", "array", "object"))


def _uncovered_models(written: SourceMap) -> Iterator[tuple[Place, str]]:
    for rule in written.policy.rules:
        condition = rule.spec.condition
        if rule.spec.stage != "tool_call" or condition.tool_invokes_network is False:
            continue
        uncovered = [
            name
            for agent in filter(rule.covers, _at_each_level(written.policy))
            if any(_holds(rule, agent=facts) is not False for facts in agent.facts)
            for name in agent.model_grants
            if _denied_types(rule) - _kept_from(agent, written.policy.models[name])
        ]
        if models := list(dict.fromkeys(uncovered)):
            cleared = any(written.policy.models[name].spec.cleared_for_pii for name in models)
            yield (
                written.rules[rule.name],
                f"the rule '{rule.name}' does not judge prompts, so such data still goes to the "
                f"model {some(models)}{'' if cleared else ', masked'}; to refuse it, add a deny "
                "rule with 'stage: model' and the same data_contains",
            )


def _ungranted_models(written: SourceMap) -> Iterator[tuple[Place, str]]:
    """The kernel's `model` and its fallback, where they are reached through the gateway."""
    for agent in written.policy.agents.values():
        on_failure = agent.spec.on_failure
        fallback = on_failure.get("fallback") if isinstance(on_failure, dict) else None
        for key, model in (("model", agent.spec.model), ("on_failure", fallback)):
            keys = model if isinstance(model, dict) else {"name": model}
            is_own = keys.get("base_url") or str(keys.get("provider")).lower() == "scripted"
            name = str(keys.get("name") or "")
            if name and not (is_own or "${" in name or name in agent.model_grants):
                yield (
                    written.agents[agent.name].at(key),
                    f"'{agent.name}' asks for the model '{name}', and is not granted it; list it "
                    "under the agent's 'models'",
                )


def _types_not_sought(written: SourceMap) -> Iterator[tuple[Place, str]]:
    policy = written.policy
    usual = policy.pii_types.difference(OPTIONAL_TYPES)
    for rule in policy.rules:
        named = set(rule.spec.condition.data_contains or ())
        if not named or rule.spec.stage == "message":
            continue
        blind = {
            tool.at[1]: missed
            for tool in policy.tools_and_models.values()
            if rule.covers_tool(tool)
            and (missed := named - {*(tool.pii_types or usual), *tool.spec.pii_fields.values()})
        }
        if blind:
            yield (
                written.rules[rule.name],
                f"the rule '{rule.name}' cannot see {some(sorted(set().union(*blind.values())))} "
                f"in calls of {some(list(blind))}; add it to 'pii_types' there, or to 'pii.types'",
            )


def _kept_from(agent: Agent, model: Model) -> set[str]:
    """The types of personal data that are denied in every prompt from this agent to this model."""
    return {
        name
        for rule in agent.model_grants[model.spec.name].call_rules
        if any(_holds(rule, agent=facts, model=model.facts) for facts in agent.facts)
        for name in _denied_types(rule)
    }


def _denied_types(rule: Rule) -> set[str]:
    denies = rule.binds and rule.spec.action == "deny"
    return set(rule.spec.condition.data_contains or ()) if denies else set()


def _unbound_budgets(written: SourceMap) -> Iterator[tuple[Place, str]]:
    advice = (
        "by naming no task, or a new one for each call; set 'require_task_token: true' on the "
        "agent, and give it tokens from POST /v1/tasks"
    )
    free = [agent for agent in written.policy.agents.values() if not agent.spec.require_task_token]
    for shared, own in (("max_calls", "max_calls_per_task"), ("max_tokens", "max_tokens_per_task")):
        for agent in free:
            if getattr(agent.spec, own):
                yield (
                    written.agents[agent.name].at(own),
                    f"'{agent.name}' can escape {own} {advice}",
                )
        names = [a.name for a in free if a.model_grants or (a.grants and shared == "max_calls")]
        at = written.place(("task", shared))
        if at and names and getattr(written.policy.task, shared):
            yield at, f"{some(names)} can escape task.{shared} {advice}"


def _unmasked_names(written: SourceMap) -> Iterator[tuple[Place, str]]:
    """A tool that sets `pii` has had the choice made for it."""
    policy = written.policy
    names = [
        agent.name
        for agent in policy.agents.values()
        if agent.level < CLEARED_FOR_PII
        and any(grant.tool.spec.pii is None for grant in agent.grants.values())
    ]
    if names and not policy.ner_models:
        yield (
            written.agents[names[0]].place,
            f"{some(names)} (below L3) will see most names in prose, as no name model is set; "
            "set pii.ner, such as {en: en_core_web_sm}, or 'pii: rules' on tools that return no "
            "prose",
        )


def _shows_pii(agent: Agent, tool: Tool) -> bool:
    is_pii_tool = tool.spec.permission_level == CLEARED_FOR_PII or (
        tool.effect == "read" and tool.spec.permission_level > CLEARED_FOR_PII
    )
    labelled = any(
        label != "exempt" and not path.startswith("args.")
        for path, label in tool.spec.pii_fields.items()
    )
    return (is_pii_tool or labelled) and (agent.level >= CLEARED_FOR_PII or tool.pii == "off")


def _is_unguarded_egress(agent: Agent, grant: Grant) -> bool:
    is_open = grant.tool.external and grant.tool.spec.input_schema != {}
    return is_open and not (_is_watched(agent, grant) or _gated(grant))


def _is_watched(agent: Agent, grant: Grant, pii_type: str | None = None) -> bool:
    """Whether a rule looks for personal data in the call: for that type, or else for any."""
    return any(
        _holds(rule, agent=agent.facts[0], tool=grant.tool.facts) is not False
        for rule in grant.call_rules
        if rule.binds and (types := rule.spec.condition.data_contains)
        if pii_type is None or pii_type in types
    )


def _gated(grant: Grant) -> bool:
    """No call gets through without a person."""
    tool = grant.tool.spec
    by_rule = any(
        rule.binds and not (rule.when or rule.spec.condition.data_contains)
        for rule in grant.call_rules
    )
    return by_rule or tool.approval == "always" or not tool.enabled
