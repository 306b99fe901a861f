"""A task's timeline and call graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from maf_gateway.api.console.context import ROOT, Page, ViewContext
from maf_gateway.api.console.graphs import Graph
from maf_gateway.api.console.labels import is_fingerprinted, task_label
from maf_gateway.audit import search
from maf_gateway.audit.activity import Summary
from maf_gateway.errors import Code, Refusal

PAGE = 200
SHARED = "*"
"""The owner of the task that tokens share. No agent can have this name."""

_DECISIONS = ("approve", "reject", "withdraw", "resolve")


class Owner(NamedTuple):
    """One id can name several tasks: the shared one, and one for each agent and user."""

    agent: str
    user: str = ""
    """The audit's key of the user, or else its label."""


async def timeline(ctx: ViewContext) -> Page:
    label = task_label(ctx, ctx.query("id"))
    latest = (await search.find(ctx.ledger, search.Query({"task": [label]}), PAGE)).newest_first
    if not latest:
        raise Refusal(Code.ERR772, "The audit has no record of this task.")
    owners = {owner: call.user for call in latest if (owner := _owner(call))}
    owner = await _chosen(ctx, label, owners)
    # An older rollback's record names no agent, and belongs where its undos are.
    parents = {call.parent for call in latest if _owner(call) == owner}

    def is_its(call: Summary) -> bool:
        if own := _owner(call):
            return own == owner
        return call.call_id in parents or len(owners) <= 1

    found = await ctx.find(search.Query({"task": [label]}, keeps=is_its), PAGE)
    calls = sorted(found.newest_first, key=lambda call: call.time)
    facts = {"label": label, "owner": owner, "owners": owners, "calls": calls, "older": found.older}
    return Page("task", facts | {"graph": _graph(calls), "needs_id": is_fingerprinted(label)})


async def _chosen(ctx: ViewContext, label: str, owners: dict[Owner, str | None]) -> Owner:
    """A link may know the owner, or only a call's agent and the label of its user."""
    if agent := ctx.query("owner"):
        return Owner(agent, ctx.query("user"))
    if (agent := ctx.query("agent")) not in ("", SHARED):
        users = {"user": [user]} if (user := ctx.query("user")) else {}
        query = search.Query(
            {"task": [label], "agent": [agent], **users}, keeps=lambda c: c.user == (user or None)
        )
        for call in (await search.find(ctx.ledger, query, 1)).newest_first:
            return _owner(call) or Owner(SHARED)
    is_shared = agent == SHARED or Owner(SHARED) in owners
    return Owner(SHARED) if is_shared else next(iter(owners), Owner(SHARED))


def _owner(call: Summary) -> Owner | None:
    if call.task_shared:
        return Owner(SHARED)
    return Owner(call.agent, call.user_key or call.user or "") if call.agent else None


def _graph(calls: Sequence[Summary]) -> Graph:
    graph = Graph()
    decided: dict[str, str] = {}
    earlier: dict[str, set[str]] = {}
    for number, call in enumerate(calls, 1):
        is_decision = call.action in _DECISIONS and not call.code
        if call.kind == "action" and not is_decision:
            continue
        causes = {name: why for name, why in _causes(call, decided) if name in graph.nodes}
        column = max((graph.nodes[name].column + 1 for name in causes), default=0)
        title, note = call.title, call.actor
        if call.kind == "message":
            title, note = "message", f"{call.agent} to {call.target}"
        note = note if call.ending == "ok" else f"{call.state.label} · {note}"
        link = f"{ROOT}/calls/{call.call_id}"
        graph.add(call.call_id, column, f"{number}. {title}", note, call.ending, link)
        # Transitive edges are left out.
        implied = set().union(*(earlier[name] for name in causes))
        earlier[call.call_id] = implied | causes.keys()
        for name, why in causes.items():
            if name not in implied:
                graph.join(name, call.call_id, why, "plain")
        if is_decision and call.approval_id:
            decided[call.approval_id] = call.call_id
    return graph.laid_out(in_order=True)


def _causes(call: Summary, decided: dict[str, str]) -> Iterator[tuple[str, str]]:
    for call_id in call.prerequisites.values():
        yield call_id, "needed by"
    for cause, why in (
        (call.parent, "includes"),
        (call.replay_of, "replayed"),
        (call.undoes, "undone by" if call.ending in ("ok", "withheld") else "undo tried"),
        (call.concerns, "decided" if call.action else "repeated"),
        (decided.get(call.approval_id or ""), "then"),
    ):
        if cause:
            yield cause, why
