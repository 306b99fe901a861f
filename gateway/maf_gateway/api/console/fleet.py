"""Agents, tools and the policy: the state of each, and an admin's kill switches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from yarl import URL

from maf_gateway.admin.kill_switches import Verb
from maf_gateway.api.console import health
from maf_gateway.api.console.visit import ROOT, Page, Visit, result_of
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


async def agents(visit: Visit) -> Page:
    shown, paging = _page_of(visit, visit.policy.agents)
    return Page(
        "agents", {"rows": [await _agent(visit, a, RECORDS_IN_A_ROW) for a in shown]} | paging
    )


async def tools(visit: Visit) -> Page:
    shown, paging = _page_of(visit, _tools_and_models(visit))
    return Page(
        "tools", {"rows": [await _tool(visit, t, RECORDS_IN_A_ROW) for t in shown]} | paging
    )


async def agent(visit: Visit) -> Page:
    row = await _agent(visit, _named(visit, visit.policy.agents), RECORDS_IN_A_CHART)
    return Page("agent", await _in_full(visit, row, "agent"))


async def tool(visit: Visit) -> Page:
    row = await _tool(visit, _named(visit, _tools_and_models(visit)), RECORDS_IN_A_CHART)
    return Page("tool", await _in_full(visit, row, "tool"))


async def policy(_: Visit) -> Page:
    return Page("policy")


async def switch(visit: Visit) -> URL:
    named = visit.request.match_info
    verb, call = cast(Verb, named["verb"]), visit.call(reason=visit.reason)
    section, name = named["things"], named["name"]
    if section == "tools" and (found := _tools_and_models(visit).get(name)):
        section, name = found.at
    await result_of(visit.gateway.kill_switches.run(call, section, name, verb))
    return URL(ROOT) / named["things"] / named["name"]


def _tools_and_models(visit: Visit) -> dict[str, Tool]:
    """A model is listed under the name that the audit gives it."""
    policy = visit.policy
    return {tool.name: tool for tool in (*policy.tools.values(), *policy.model_tools.values())}


async def _agent(visit: Visit, agent: Agent, records: int) -> dict[str, Any]:
    state = await visit.gateway.env.breaker.state_of(agent)
    return state | {"agent": agent, "calls": await _calls(visit, records, "agent", agent.name)}


async def _tool(visit: Visit, tool: Tool, records: int) -> dict[str, Any]:
    switches = visit.gateway.kill_switches
    state = switches.state_of(tool) | {"circuit": await switches.circuit_of(tool)}
    return state | {"tool": tool, "calls": await _calls(visit, records, "tool", tool.name)}


async def _calls(visit: Visit, records: int, facet: str, name: str) -> list[Summary]:
    """Those that have ended. Asking the ledger for a kind too would cost more than sifting."""
    latest = await visit.latest(records, None, **{facet: name})
    return [call for call in latest.newest_first if call.kind in ("call", "model", "message")]


async def _in_full(visit: Visit, row: dict[str, Any], facet: str) -> dict[str, Any]:
    """An approver sees how calls ended, and no record itself."""
    switches = None
    if visit.session.operator.may(Role.AUDITOR):
        actions = await visit.latest(ACTIONS_READ, kind="action", **{facet: row["name"]})
        switches = [a for a in actions.newest_first if a.action in _SWITCHES and not a.code]
    return {"row": row, "chart": health.chart(row["calls"]), "switches": switches}


def _named(visit: Visit, things: Mapping[str, _T]) -> _T:
    if (found := things.get(visit.request.match_info["name"])) is None:
        raise Refusal(Code.ERR772, "The policy has nothing of that name.")
    return found


def _page_of(visit: Visit, things: Mapping[str, _T]) -> tuple[list[_T], dict[str, Any]]:
    part, after = visit.asked("name").casefold(), visit.asked("after")
    names = sorted(name for name in things if part in name.casefold() and name > after)
    return [things[name] for name in names[:PAGE]], {"more": len(names) > PAGE}
