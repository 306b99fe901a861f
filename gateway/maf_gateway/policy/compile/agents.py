"""Compiles the `agents` section: who is granted which tool."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from maf_gateway.policy.compile.inheritance import Listed, MergedAgent
from maf_gateway.policy.compile.names import Names, is_plain
from maf_gateway.policy.diagnostics import Place, some, unknown
from maf_gateway.policy.model import AUTONOMOUS, Agent, Grant, Model, Rule, Tool
from maf_gateway.policy.schema import spec
from maf_gateway.policy.schema.coercion import GROUP

_FREE_OF_DOMAINS = 4


@dataclass(frozen=True)
class AgentCompiler:
    tools: Mapping[str, Tool]
    names: Names
    rules: Sequence[Rule]
    models: Mapping[str, Model]
    _selected: dict[str, Collection[str]] = field(default_factory=dict)
    _grants: dict[tuple[Rule, ...], dict[str, Grant]] = field(default_factory=dict)
    """Agents under the same rules share each tool's grant."""
    _checked: set[object] = field(default_factory=set)

    def compile(self, merged: MergedAgent) -> Agent:
        self._check_models(merged)
        wanted = [name for one in merged.listed("tools") for name in self._select(one)]
        written = merged.spec.model_copy(update={"tools": list(dict.fromkeys(wanted))})
        agent = replace(self._at_level(written.level, written), through=self._through(merged))
        self._check_levels(agent, merged)
        _check_skills(agent, merged.at("tools"))
        if written.level < AUTONOMOUS:
            if "autonomy" in written.model_fields_set:
                merged.at("autonomy").error(
                    f"this is for an L5 agent; remove it, or raise the level of '{agent.name}'"
                )
            return agent
        if written.autonomy.min_calls > written.autonomy.window:
            merged.at("autonomy").error(
                "min_calls is above window, so no rate would ever be judged"
            )
        demoted = self._at_level(AUTONOMOUS - 1, written)
        grants = {name: grant for name, grant in demoted.grants.items() if name in agent.grants}
        return replace(agent, when_demoted=replace(demoted, grants=grants))

    def _select(self, listed: Listed) -> Collection[str]:
        if not (found := self._selected.get(listed.entry)):
            found = self._selected[listed.entry] = self.names.select_at(listed.entry, listed.place)
        return found

    def _through(self, agent: MergedAgent) -> dict[str, list[str]]:
        through: dict[str, list[str]] = {}
        for entry, _, group in agent.listed("tools"):
            steps = [f"{GROUP}{group}"] if group else []
            if steps := steps if is_plain(entry) else [*steps, entry]:
                through.setdefault(" > ".join(steps), []).extend(self._selected[entry])
        return through

    def _at_level(self, level: int, agent: spec.AgentSpec) -> Agent:
        # A demotion must loosen nothing, so the rules for the written level stay.
        levels = {agent.level, level}
        own_rules = [r for r in self.rules if any(r.covers_agent(agent.name, at) for at in levels)]
        whitelists = {
            rule: rule.whitelist
            for rule in own_rules
            if rule.whitelist is not None and rule.spec.mode == "enforce"
        }
        checks = tuple(rule for rule in own_rules if rule not in whitelists)
        wanted = agent.tools or [name for listed in whitelists.values() for name in sorted(listed)]
        narrowed_by: dict[str, str] = {}
        for rule, listed in reversed(whitelists.items()):
            narrowed_by |= {name: rule.name for name in wanted if name not in listed}
        shared = self._grants.setdefault(checks, {})
        shared |= {name: Grant(self.tools[name], checks) for name in wanted if name not in shared}
        models = self.models
        return Agent(
            name=agent.name,
            level=level,
            spec=agent,
            grants={name: shared[name] for name in wanted if name not in narrowed_by},
            model_grants={n: Grant(models[n].tool, checks) for n in agent.models if n in models},
            narrowed_by=narrowed_by,
            message_rules=tuple(rule for rule in checks if rule.spec.stage == "message"),
            facts=tuple({"name": agent.name, "level": at} for at in sorted(levels)),
        )

    def _check_models(self, agent: MergedAgent) -> None:
        budgets = agent.spec, agent.spec.per_user
        spends = any(one.max_cost_per_day or one.max_cost_per_month for one in budgets)
        for name, place, _ in agent.listed("models"):
            if name not in self.models:
                place.error(unknown("model", name, self.models))
            elif spends and not self.models[name].spec.price:
                place.error(f"a budget in money needs a 'price' for '{name}'")

    def _check_levels(self, agent: Agent, merged: MergedAgent) -> None:
        """A pattern is held to the level like a name: it never skips a tool in silence."""
        if agent.level >= _FREE_OF_DOMAINS:
            return
        if not agent.spec.tools:
            for grant in agent.grants.values():
                _check_level(agent.spec, [grant.tool], merged.place, "remove the tool")
        for entry, place, group in merged.listed("tools"):
            # One error for a group's line is enough, however many of its agents are alike.
            alike = (group, entry, agent.level, *agent.spec.domains)
            if group and not agent.narrowed_by:
                if alike in self._checked:
                    continue
                self._checked.add(alike)
            tools = [self.tools[name] for name in self._selected[entry] if name in agent.grants]
            fix = "remove the tool" if is_plain(entry) else f"narrow '{entry}'"
            _check_level(agent.spec, tools, place, fix)


def _check_skills(agent: Agent, place: Place) -> None:
    for name, grant in agent.grants.items():
        for step in grant.tool.spec.steps or ():
            if step.tool not in agent.grants:
                place.error(
                    f"the skill '{name}' calls '{step.tool}' as '{agent.name}'; grant that too"
                )


def _check_level(agent: spec.AgentSpec, tools: Sequence[Tool], place: Place, fix: str) -> None:
    for effect in ("stateful", "mutating") if agent.level == 1 else ():
        if names := [tool.name for tool in tools if tool.effect == effect]:
            place.error(
                f"'{agent.name}' is L1, which may be granted reads alone, and {_are(names)} "
                f"{effect}; raise the agent's level, or {fix}"
            )
    # An L1 agent is bound by domains once it lists any.
    if agent.level > 1 or agent.domains:
        for domain in {tool.spec.domain for tool in tools} - {None, *agent.domains}:
            names = [tool.name for tool in tools if tool.spec.domain == domain]
            place.error(
                f"{_are(names)} in the domain '{domain}', outside those of the L{agent.level} "
                f"agent '{agent.name}'; add it to the agent's domains, or {fix}"
            )


def _are(names: Sequence[str]) -> str:
    return f"{some(names)} {'are' if len(names) > 1 else 'is'}"
