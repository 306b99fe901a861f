"""The calls that wait for a person, and deciding them."""

from __future__ import annotations

from typing import Any

from yarl import URL

from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.errors import Code, Refusal

PAGE = 20


async def queue(ctx: ViewContext) -> Page:
    pending = await _pending(ctx)
    return Page("approvals", {"approvals": pending[:PAGE], "more": len(pending) > PAGE})


async def updates(ctx: ViewContext) -> Page:
    """Polled by an open page: the current status of the approvals that it shows, and new ones."""
    shown = ctx.query("shown").split()
    if len(shown) > PAGE:
        raise Refusal(Code.ERR721, f"'shown' takes up to {PAGE} ids.")
    pending = {approval["id"]: approval for approval in await _pending(ctx)}
    states = {name: pending.pop(name, None) or await _one_or_none(ctx, name) for name in shown}
    room = PAGE - sum(bool(state and state["status"] == "pending") for state in states.values())
    new = list(pending.values())
    return Page("news", {"states": states, "approvals": new[:room], "more": len(new) > room})


async def one(ctx: ViewContext) -> Page:
    return Page("approval", {"approval": await _one(ctx, ctx.request.match_info["id"])})


async def decide(ctx: ViewContext) -> URL:
    named = ctx.request.match_info
    call, approve = ctx.call(reason=ctx.reason), named["verb"] == "approve"
    decided = await result_of(ctx.gateway.approvals.decide(call, named["id"], approve=approve))
    return URL(ROOT) / "approvals" / str(decided["id"])


async def _pending(ctx: ViewContext) -> list[dict[str, Any]]:
    operator, after = ctx.session.operator, ctx.query("after")
    return await ctx.gateway.approvals.pending(ctx.policy, operator, after, PAGE + 1)


async def _one(ctx: ViewContext, approval_id: str) -> dict[str, Any]:
    return await ctx.gateway.approvals.one(ctx.policy, ctx.session.operator, approval_id)


async def _one_or_none(ctx: ViewContext, approval_id: str) -> dict[str, Any] | None:
    try:
        return await _one(ctx, approval_id)
    except Refusal:
        return None
