"""Agents, tools and the policy: the state of each, and an admin's kill switches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from yarl import URL

from maf_gateway.admin.kill_switches import Verb
from maf_gateway.api.console import health, overview
from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.audit.activity import Summary, brief
from maf_gateway.audit.record import term
from maf_gateway.audit.search import Query
from maf_gateway.audit.statistics import PERIODS
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Agent, Tool
from maf_gateway.tokens import Role

PAGE = 20
RECORDS_IN_A_ROW = 30
RECORDS_IN_A_CHART = 500
SWITCHES_LISTED = 50

_T = TypeVar("_T")
_LATELY = PERIODS["day"]
_SWITCHES = ("demote", "stop", "restore", "disable", "enable")


async def agents(ctx: ViewContext) -> Page:
    """Those with recent alerts come first, and then those that are stopped or demoted."""
    alerts, breaker = await _alerts(ctx), ctx.gateway.env.breaker

    def trouble(agent: Agent) -> tuple[float, bool]:
        status = breaker.status_of(agent)
        return -alerts.get(agent.name, 0), not (status["stopped"] or status["demoted"])

    shown, paging = ctx.page_of(sorted(_matching(ctx, ctx.policy.agents), key=trouble), PAGE)
    rows = [await _agent(ctx, agent, RECORDS_IN_A_ROW) for agent in shown]
    return Page("agents", {"rows": rows, "alerts": alerts, **paging})


async def tools(ctx: ViewContext) -> Page:
    """Those that have lately failed come first, and then those that are disabled."""
    total, _ = await overview.totals(ctx, _LATELY)

    def trouble(tool: Tool) -> tuple[float, bool]:
        failed = total.endings.get(tool.name, {}).get("failed", 0)
        return -failed, not ctx.gateway.kill_switches.state_of(tool)["disabled"]

    shown, paging = ctx.page_of(
        sorted(_matching(ctx, ctx.policy.tools_and_models), key=trouble), PAGE
    )
    return Page("tools", {"rows": [await _tool(ctx, t, RECORDS_IN_A_ROW) for t in shown], **paging})


async def agent(ctx: ViewContext) -> Page:
    row = await _agent(ctx, _named(ctx, ctx.policy.agents), RECORDS_IN_A_CHART)
    return Page("agent", await _details(ctx, row, "agent") | {"alerts": await _alerts(ctx)})


async def tool(ctx: ViewContext) -> Page:
    row = await _tool(ctx, _named(ctx, ctx.policy.tools_and_models), RECORDS_IN_A_CHART)
    return Page("tool", await _details(ctx, row, "tool"))


async def policy(_: ViewContext) -> Page:
    return Page("policy")


async def switch(ctx: ViewContext) -> URL:
    named = ctx.request.match_info
    verb, call = cast(Verb, named["verb"]), ctx.call(reason=ctx.reason)
    section, name = named["things"], named["name"]
    if section == "tools" and (found := ctx.policy.tools_and_models.get(name)):
        section, name = found.at
    await result_of(ctx.gateway.kill_switches.run(call, section, name, verb))
    return URL(ROOT) / named["things"] / named["name"]


async def _agent(ctx: ViewContext, agent: Agent, records: int) -> dict[str, Any]:
    state = await ctx.gateway.env.breaker.state_of(agent)
    return state | {"agent": agent, "calls": await _calls(ctx, records, "agent", agent.name)}


async def _tool(ctx: ViewContext, tool: Tool, records: int) -> dict[str, Any]:
    switches = ctx.gateway.kill_switches
    state = switches.state_of(tool) | {"circuit": await switches.circuit_of(tool)}
    return state | {"tool": tool, "calls": await _calls(ctx, records, "tool", tool.name)}


async def _calls(ctx: ViewContext, records: int, facet: str, name: str) -> list[Summary]:
    """Finished calls. Filtering by kind here is cheaper than in the ledger's query."""
    latest = await ctx.ledger.search([term(facet, name)], None, records)
    calls = (brief(link) for _, link in latest)
    return [
        call for call in calls if call.is_agents_own or (facet == "tool" and call.kind == "call")
    ]


async def _alerts(ctx: ViewContext) -> dict[str, float]:
    total, _ = await overview.totals(ctx, _LATELY)
    return {agent: sum(by_code.values()) for agent, by_code in total.alerts.items()}


async def _details(ctx: ViewContext, row: dict[str, Any], facet: str) -> dict[str, Any]:
    """An approver sees how calls ended, but not their audit records."""
    switches = None
    if ctx.session.operator.may(Role.AUDITOR):
        facets = {"kind": ["action"], facet: [row["name"]]}
        query = Query(facets, keeps=lambda one: one.action in _SWITCHES and not one.code)
        switches = await ctx.find(query, SWITCHES_LISTED)
    return {"row": row, "chart": health.chart(row["calls"]), "switches": switches}


def _named(ctx: ViewContext, things: Mapping[str, _T]) -> _T:
    if (found := things.get(ctx.request.match_info["name"])) is None:
        raise Refusal(Code.ERR772, "The policy has nothing of that name.")
    return found


def _matching(ctx: ViewContext, things: Mapping[str, _T]) -> list[_T]:
    return [
        things[name] for name in sorted(things) if ctx.query("name").casefold() in name.casefold()
    ]
