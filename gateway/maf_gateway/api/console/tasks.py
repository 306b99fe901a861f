"""A task's timeline and call graph, and rolling it back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from maf_gateway.api.console.calls import is_fingerprinted, task_label
from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.api.console.graphs import Graph
from maf_gateway.audit.activity import Summary
from maf_gateway.errors import Code, Refusal
from maf_gateway.tokens import Role

PAGE = 200
SHARED = "*"
"""The owner of the task that tokens share. No agent can have this name."""

_DECISIONS = ("approve", "reject", "withdraw", "resolve")


async def timeline(ctx: ViewContext) -> Page:
    """One id can name several tasks: the shared one, and one of each agent's own."""
    label = task_label(ctx, ctx.query("id"))
    found = await ctx.latest(PAGE, ctx.number("before"), task=label)
    if not found.newest_first:
        raise Refusal(Code.ERR772, "The audit has no record of this task.")
    owners = list(dict.fromkeys(filter(None, map(_owner, found.newest_first))))
    likely = (name for name in (ctx.query("agent"), SHARED, *owners) if name in owners)
    owner = ctx.query("owner") or next(likely, SHARED)
    mine = [call for call in reversed(found.newest_first) if _owner(call) in (owner, None)]
    calls = sorted(mine, key=lambda call: call.time)
    facts = {"label": label, "owner": owner, "owners": owners, "calls": calls, "older": found.older}
    return Page("task", facts | {"graph": _graph(calls), "needs_id": is_fingerprinted(label)})


async def roll_back(ctx: ViewContext) -> Page:
    """Only the button on a plan's page runs it; any other form gets the plan."""
    order = {name: ctx.form_field(name) for name in ("label", "owner", "task_id", "to")}
    # Anyone but an admin goes on to the pipeline's refusal, and learns nothing of the id.
    is_admin = ctx.session.operator.may(Role.ADMIN)
    if is_admin and task_label(ctx, order["task_id"]) != order["label"]:
        raise Refusal(Code.ERR721, "That is not this task's id.")
    shared = order["owner"] == SHARED
    call = ctx.call(
        shared=shared,
        agent=None if shared else order["owner"],
        to=order["to"] or None,
        skip=ctx.form.getall("skip", []),
        dry_run=ctx.form_field("confirmed") != "yes",
    )
    call.task_id = order["task_id"]
    report = await result_of(ctx.gateway.rollback.run(call))
    return Page("rollback", {"order": order, "report": report})


def _owner(call: Summary) -> str | None:
    """None for a rollback of an agent's own task, whose record names no agent."""
    return SHARED if call.task_shared else call.agent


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
        note = note if call.ending == "ok" else f"{call.ending} · {note}"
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
        (call.undoes, "undone by"),
        (call.concerns, "decided" if call.action else "repeated"),
        (decided.get(call.approval_id or ""), "then"),
    ):
        if cause:
            yield cause, why
