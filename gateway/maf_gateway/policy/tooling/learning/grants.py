"""Takes from each agent the tools and models that it never used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from maf_gateway.policy.compile.remotes import MODEL_PREFIX
from maf_gateway.policy.model import Agent, Policy, Rule
from maf_gateway.policy.schema import coercion
from maf_gateway.policy.tooling.learning.changes import Change, Proposal, Skipped, counted, named
from maf_gateway.policy.tooling.learning.draft import Draft
from maf_gateway.policy.tooling.source_map import SourceMap

_Select = Callable[[str], Collection[str]]


class _Needs:
    """What one agent must keep. A model is named as in the audit."""

    def __init__(self, policy: Policy, agent: Agent, used: Counter[str], tested: set[str]) -> None:
        self.agent, self.used = agent, used
        self.reasons = {name: "a test calls it" for name in sorted(tested) if name not in used}
        if isinstance(model := agent.spec.model, str) and MODEL_PREFIX + model not in used:
            self.reasons[MODEL_PREFIX + model] = "it is the agent's model in the kernel"
        waiting = [*used, *self.reasons]
        while waiting:
            if (name := waiting.pop()) in agent.grants:
                spec = policy.tools[name].spec
                steps = {step.tool: f"it is a step of {name}" for step in spec.steps or ()}
                for other, why in (
                    dict.fromkeys(spec.requires, f"{name} requires it") | steps
                ).items():
                    if other not in used and other not in self.reasons:
                        self.reasons[other] = why
                        waiting.append(other)
        self.names = {*used, *self.reasons}


def changes(
    written: SourceMap,
    draft: Draft,
    by_agent: Mapping[str, Counter[str]],
    tested: Mapping[str, set[str]],
) -> Iterator[Proposal]:
    policy = written.policy
    needs = {
        name: _Needs(policy, agent, by_agent[name], tested.get(name, set()))
        for name, agent in policy.agents.items()
        if by_agent.get(name)
    }
    for name, agent in policy.agents.items():
        if name not in needs and (agent.grants or agent.model_grants):
            yield Skipped(f"agents.{name}", "the audit has no allowed call by this agent")

    def select(entry: str) -> Collection[str]:
        return policy.tool_names.select(entry)

    holders = [("agents", name, [name]) for name in policy.agents]
    holders += (
        ("agent_groups", g, list(m)) for g, m in written.directory.agent_names.groups.items()
    )
    lists, listed = list[Change](), {name: set[str]() for name in policy.agents}
    for section, name, members in holders:
        entry = draft.entry(section, name)
        tools = {tool for one in _entries(entry.get("tools")) for tool in select(one)}
        if members and all(member in needs for member in members):
            theirs = [needs[member] for member in members]
            lists += _narrowed(section, name, ("tools",), entry.get("tools"), select, theirs)
            lists += _narrowed(
                section, name, ("models",), entry.get("models"), lambda m: [m], theirs
            )
            tools &= set().union(*(one.names for one in theirs))
        for member in members:
            listed[member] |= tools
    # Whitelists come first, since one that is there takes the place of a list that is emptied.
    for name, own in needs.items():
        yield from _whitelist(policy, draft, own, listed[name], select)
    yield from lists


def _entries(written: Any) -> list[str]:
    return [str(coercion.group_reference(one)) for one in coercion.listed(written)]


def _narrowed(
    section: str,
    name: str,
    keys: tuple[str, ...],
    written: Any,
    select: _Select,
    needs: list[_Needs],
) -> Iterator[Change]:
    """A pattern or a group stays if all that it selects is needed. Else it is written out."""
    prefix = MODEL_PREFIX if keys == ("models",) else ""
    kept: list[Any] = []
    names, removed = dict[str, None](), dict[str, None]()
    for as_written, entry in zip(coercion.listed(written), _entries(written), strict=True):
        selected = select(entry)
        wanted = [one for one in selected if any(prefix + one in own.names for own in needs)]
        kept += (
            [as_written] if len(wanted) == len(selected) else [w for w in wanted if w not in names]
        )
        names |= dict.fromkeys(wanted)
        removed |= dict.fromkeys(one for one in selected if one not in names)
    if removed:
        yield Change(section, name, {keys: kept}, _evidence(needs, names, removed, prefix))


def _whitelist(
    policy: Policy, draft: Draft, needs: _Needs, listed: set[str], select: _Select
) -> Iterator[Change]:
    """For the grants that come from a whitelist, or from a group whose other members use them."""
    agent = needs.agent
    whitelists = [
        rule
        for rule in policy.rules
        if rule.whitelist is not None and rule.spec.mode == "enforce" and rule.covers(agent)
    ]
    left: Iterable[str] = listed & agent.grants.keys()
    if whitelists and not listed:
        left = set.intersection(*(set(rule.whitelist or ()) for rule in whitelists))
    if not (unused := sorted(set(left) - needs.names)):
        return
    if own := next((rule for rule in whitelists if _is_only_for(rule, agent)), None):
        keys = "condition", "tool_whitelist"
        written = draft.entry("policy", own.name)["condition"]["tool_whitelist"]
        yield from _narrowed("policy", own.name, keys, written, select, [needs])
        return
    taken = {rule.name for rule in (*policy.rules, *(check.trigger for check in policy.checks))}
    names = (f"{agent.name[:100]}_learnt_tools{f'_{n}' if n > 1 else ''}" for n in count(1))
    name, kept = (
        next(n for n in names if n not in taken),
        [t for t in agent.grants if t in needs.names],
    )
    condition = {"agent": agent.name, "tool_whitelist": kept}
    rule = {"rule": name, "action": "allow", "condition": condition}
    yield Change("policy", name, {(): rule}, _evidence([needs], kept, unused, ""))


def _is_only_for(rule: Rule, agent: Agent) -> bool:
    return rule.agents == frozenset([agent.name]) and rule.spec.condition.level is None


def _evidence(
    needs: list[_Needs], kept: Collection[str], removed: Collection[str], prefix: str
) -> list[str]:
    used = sum((own.used for own in needs), Counter[str]())
    who = needs[0].agent.name if len(needs) == 1 else counted(len(needs), "agent")
    evidence = [f"In {counted(used.total(), 'call')}, {who} never used {named(removed)}."]
    if counts := [f"{name} ({used[prefix + name]:,})" for name in kept if used[prefix + name]]:
        evidence.append(f"Used: {named(counts)}.")
    reasons = {name: why for own in needs for name, why in own.reasons.items()}
    unused = (name for name in kept if not used[prefix + name] and prefix + name in reasons)
    return evidence + [f"{name} stays, since {reasons[prefix + name]}." for name in unused]
