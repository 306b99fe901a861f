"""Who may do what: a row for each grant."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from maf_gateway.audit.record import own_action
from maf_gateway.checks.levels import is_weighed
from maf_gateway.errors import Code
from maf_gateway.policy.model import CLEARED_FOR_PII, Agent, Grant, Policy, Tool
from maf_gateway.policy.schema.coercion import GROUP
from maf_gateway.policy.tooling.simulation.simulator import Simulator, simulating
from maf_gateway.policy.tooling.source_map import SourceMap

_LONGER_THAN_ANY_WINDOW = timedelta(days=8)


class Permission(NamedTuple):
    agent: str
    level: str
    tool: str
    effect: str
    call: str
    personal_data: str
    subject_to: str
    granted_at: str
    through: str = ""


async def permissions(source: SourceMap, agent: str | None, tool: str | None) -> list[Permission]:
    """Each row comes from a call with unknown arguments, taken through the pipeline."""
    rows: list[Permission] = []
    async with simulating(source.policy) as (simulator, _):
        for holder in (a for a in source.policy.agents.values() if agent in (None, a.name)):
            who, written = (holder.name, f"L{holder.level}"), source.agents[holder.name]
            for name, grant in (*holder.grants.items(), *holder.model_grants.items()):
                if tool not in (None, name):
                    continue
                if grant.tool.is_model:
                    _, at, group = next(m for m in written.listed("models") if m.entry == name)
                    effect, via = "model", group and f"{GROUP}{group}"
                    clear = source.policy.models[name].spec.cleared_for_pii
                else:
                    effect, at = grant.tool.effect, source.grant(holder.name, name)
                    via = source.via(holder.name, name)
                    clear = holder.level >= CLEARED_FOR_PII or grant.tool.pii == "off"
                how = await _how(simulator, holder, grant.tool, len(rows))
                seen, terms = (
                    "clear" if clear else "masked",
                    ", ".join(_terms(source.policy, holder, grant)) or "-",
                )
                rows.append(Permission(*who, name, effect, how, seen, terms, str(at), via or ""))
            if not (holder.grants or holder.model_grants or tool):
                rows.append(Permission(*who, "-", "-", "-", "-", "-", str(written.place)))
    return rows


async def _how(simulator: Simulator, agent: Agent, tool: Tool, number: int) -> str:
    """Each call finds the stores empty, but for the prerequisites in its task."""
    policy, env = simulator.policy, simulator.env
    record = own_action(
        "", "", agent=agent.name, tool=tool.name, task=str(number), task_shared=True
    )
    record.kind = "model" if tool.is_model else "call"
    record.time += _LONGER_THAN_ANY_WINDOW * number
    await simulator.reset(record)
    if task := simulator.task_of(record):
        done = dict.fromkeys(policy.prerequisites, b"-")
        await env.fast.put(task.state("done"), done, policy.task.ttl_s)
        if tool.spec.approval == "unless_in_scope":
            await env.scopes.state(task, [tool.name])
    ruling = await simulator.judge(record)
    if ruling.decision != "allow":
        refused = "switched off" if ruling.code == Code.ERR713.name else "denied"
        return "held" if ruling.decision == "hold" else refused
    called = (policy.tools.get(inner.tool or "") for inner in simulator.records)
    thresholds = [t.spec.approval_threshold or 0 for t in called if t and is_weighed(agent, t)]
    how = f"held from impact {min(thresholds):g}" if thresholds else "runs"
    return f"in scope, {how}" if tool.spec.approval == "unless_in_scope" else how


def _terms(policy: Policy, agent: Agent, grant: Grant) -> Iterator[str]:
    triggers = (check.trigger for check in policy.checks_for(agent, grant.tool))
    yield from (r.name for r in (*grant.call_rules, *grant.result_rules, *triggers) if r.binds)
    yield from (f"trusted {argument.name}" for argument in grant.tool.trusted_arguments)
    yield from (f"after {name}" for name in grant.tool.spec.requires)
