"""Compiles the `agents` section: who is granted which tool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.model import AUTONOMOUS, Agent, Grant, Model, Rule, Tool
from maf_gateway.policy.schema import spec

_FREE_OF_DOMAINS = 4


def compile_agent(
    written: spec.AgentSpec,
    place: Place,
    tools: Mapping[str, Tool],
    rules: Sequence[Rule],
    models: Mapping[str, Model],
) -> Agent:
    spends = any(b.max_cost_per_day or b.max_cost_per_month for b in (written, written.per_user))
    for index, name in enumerate(written.models):
        if name not in models:
            (place / "models" / index).error(unknown("model", name, models))
        elif spends and not models[name].spec.price:
            (place / "models" / index).error(f"a budget in money needs a 'price' for '{name}'")
    agent = _at_level(written.level, written, place, tools, rules, models)
    _check_skills(agent, place)
    if written.level < AUTONOMOUS:
        if "autonomy" in written.model_fields_set:
            (place / "autonomy").error("this is for an L5 agent; remove it, or raise the level")
        return agent
    if written.autonomy.min_calls > written.autonomy.window:
        (place / "autonomy").error("min_calls is above window, so no rate would ever be judged")
    demoted = _at_level(AUTONOMOUS - 1, written, place, tools, rules, models)
    grants = {name: grant for name, grant in demoted.grants.items() if name in agent.grants}
    return replace(agent, when_demoted=replace(demoted, grants=grants))


def _at_level(
    level: int,
    agent: spec.AgentSpec,
    place: Place,
    tools: Mapping[str, Tool],
    rules: Sequence[Rule],
    models: Mapping[str, Model],
) -> Agent:
    # A demotion must loosen nothing, so the rules for the written level stay.
    own_rules = [
        r for r in rules if any(r.covers_agent(agent.name, at) for at in (agent.level, level))
    ]
    whitelists = {
        rule: frozenset(listed)
        for rule in own_rules
        if (listed := rule.spec.condition.tool_whitelist) is not None
        and rule.spec.mode == "enforce"
    }
    checks = tuple(rule for rule in own_rules if rule not in whitelists)

    wanted = {name: place / "tools" / index for index, name in enumerate(agent.tools)}
    for name in wanted.keys() - tools.keys():
        wanted[name].error(unknown("tool", name, tools))
    if not wanted:
        wanted = {name: place for listed in whitelists.values() for name in sorted(listed)}

    grants = {}
    narrowed_by = {}
    for name, here in wanted.items():
        if narrower := next((r for r, listed in whitelists.items() if name not in listed), None):
            narrowed_by[name] = narrower.name
        elif tool := tools.get(name):
            _check_level(agent, tool, here)
            grants[name] = Grant(tool, checks)
    return Agent(
        name=agent.name,
        level=level,
        spec=agent,
        grants=grants,
        model_grants={n: Grant(models[n].tool, checks) for n in agent.models if n in models},
        narrowed_by=narrowed_by,
        message_rules=tuple(rule for rule in checks if rule.spec.stage == "message"),
        facts=tuple({"name": agent.name, "level": at} for at in sorted({level, agent.level})),
    )


def _check_skills(agent: Agent, place: Place) -> None:
    for name, grant in agent.grants.items():
        for step in grant.tool.spec.steps or ():
            if step.tool not in agent.grants:
                (place / "tools").error(
                    f"the skill '{name}' calls '{step.tool}' as '{agent.name}'; grant that too"
                )


def _check_level(agent: spec.AgentSpec, tool: Tool, place: Place) -> None:
    domain = tool.spec.domain
    if agent.level == 1 and tool.effect != "read":
        place.error(
            f"'{agent.name}' is L1, which may be granted reads alone, and '{tool.name}' is "
            f"{tool.effect}; raise the agent's level, or remove the tool"
        )
    # An L1 agent is bound by domains once it lists any.
    bound = agent.level < _FREE_OF_DOMAINS and (agent.level > 1 or agent.domains)
    if bound and domain and domain not in agent.domains:
        place.error(
            f"'{tool.name}' is in the domain '{domain}', outside those of the L{agent.level} agent "
            f"'{agent.name}'; add it to the agent's domains, or remove the tool"
        )
