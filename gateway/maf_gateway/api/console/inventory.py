"""Agents, tools and the policy: the state of each, and an admin's kill switches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from yarl import URL

from maf_gateway.admin.kill_switches import Verb
from maf_gateway.api.console import health
from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.audit.activity import Summary
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Agent, Tool
from maf_gateway.tokens import Role

PAGE = 20
RECORDS_IN_A_ROW = 30
RECORDS_IN_A_CHART = 500
ACTIONS_READ = 500

_T = TypeVar("_T")
_SWITCHES = ("demote", "stop", "restore", "disable", "enable")


async def agents(ctx: ViewContext) -> Page:
    shown, paging = _page_of(ctx, ctx.policy.agents)
    return Page(
        "agents", {"rows": [await _agent(ctx, a, RECORDS_IN_A_ROW) for a in shown]} | paging
    )


async def tools(ctx: ViewContext) -> Page:
    shown, paging = _page_of(ctx, _tools_and_models(ctx))
    return Page("tools", {"rows": [await _tool(ctx, t, RECORDS_IN_A_ROW) for t in shown]} | paging)


async def agent(ctx: ViewContext) -> Page:
    row = await _agent(ctx, _named(ctx, ctx.policy.agents), RECORDS_IN_A_CHART)
    return Page("agent", await _details(ctx, row, "agent"))


async def tool(ctx: ViewContext) -> Page:
    row = await _tool(ctx, _named(ctx, _tools_and_models(ctx)), RECORDS_IN_A_CHART)
    return Page("tool", await _details(ctx, row, "tool"))


async def policy(_: ViewContext) -> Page:
    return Page("policy")


async def switch(ctx: ViewContext) -> URL:
    named = ctx.request.match_info
    verb, call = cast(Verb, named["verb"]), ctx.call(reason=ctx.reason)
    section, name = named["things"], named["name"]
    if section == "tools" and (found := _tools_and_models(ctx).get(name)):
        section, name = found.at
    await result_of(ctx.gateway.kill_switches.run(call, section, name, verb))
    return URL(ROOT) / named["things"] / named["name"]


def _tools_and_models(ctx: ViewContext) -> dict[str, Tool]:
    """A model is listed under the name that the audit gives it."""
    policy = ctx.policy
    return {tool.name: tool for tool in (*policy.tools.values(), *policy.model_tools.values())}


async def _agent(ctx: ViewContext, agent: Agent, records: int) -> dict[str, Any]:
    state = await ctx.gateway.env.breaker.state_of(agent)
    return state | {"agent": agent, "calls": await _calls(ctx, records, "agent", agent.name)}


async def _tool(ctx: ViewContext, tool: Tool, records: int) -> dict[str, Any]:
    switches = ctx.gateway.kill_switches
    state = switches.state_of(tool) | {"circuit": await switches.circuit_of(tool)}
    return state | {"tool": tool, "calls": await _calls(ctx, records, "tool", tool.name)}


async def _calls(ctx: ViewContext, records: int, facet: str, name: str) -> list[Summary]:
    """Finished calls. Filtering by kind here is cheaper than in the ledger's query."""
    latest = await ctx.latest(records, None, **{facet: name})
    return [call for call in latest.newest_first if call.kind in ("call", "model", "message")]


async def _details(ctx: ViewContext, row: dict[str, Any], facet: str) -> dict[str, Any]:
    """An approver sees how calls ended, but not their audit records."""
    switches = None
    if ctx.session.operator.may(Role.AUDITOR):
        actions = await ctx.latest(ACTIONS_READ, kind="action", **{facet: row["name"]})
        switches = [a for a in actions.newest_first if a.action in _SWITCHES and not a.code]
    return {"row": row, "chart": health.chart(row["calls"]), "switches": switches}


def _named(ctx: ViewContext, things: Mapping[str, _T]) -> _T:
    if (found := things.get(ctx.request.match_info["name"])) is None:
        raise Refusal(Code.ERR772, "The policy has nothing of that name.")
    return found


def _page_of(ctx: ViewContext, things: Mapping[str, _T]) -> tuple[list[_T], dict[str, Any]]:
    part, after = ctx.query("name").casefold(), ctx.query("after")
    names = sorted(name for name in things if part in name.casefold() and name > after)
    return [things[name] for name in names[:PAGE]], {"more": len(names) > PAGE}
