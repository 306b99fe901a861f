"""The calls that wait for a person, and deciding them."""

from __future__ import annotations

import asyncio
from typing import Any

from yarl import URL

from maf_gateway.admin.approval_cards import ApprovalCards
from maf_gateway.admin.approval_queue import Waiting
from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.api.console.labels import user_label
from maf_gateway.errors import Code, Refusal

PAGE = 20
ROWS = 100
MOST_FOLLOWED = 100

_FILTERS = ("agent", "tool", "user")
_LONGEST_FILTER = 256


def cards(ctx: ViewContext) -> ApprovalCards:
    return ApprovalCards(ctx.gateway.env, ctx.policy, ctx.session.operator)


async def search(ctx: ViewContext) -> URL:
    wanted = {name: ctx.form_field(name)[:_LONGEST_FILTER] for name in (*_FILTERS, "view")}
    wanted["user"] = user_label(ctx, wanted["user"])
    return URL(f"{ROOT}/approvals").with_query({k: v for k, v in wanted.items() if v})


async def queue(ctx: ViewContext) -> Page:
    ahead, facts = await _waiting(ctx)
    if ctx.query("view") == "list":
        return Page("approval_list", facts | {"rows": ahead[:ROWS], "next": _next(ahead, ROWS)})
    shown = await _cards(ctx, ahead[:PAGE])
    return Page("approvals", facts | {"approvals": shown, "next": _next(ahead, PAGE)})


async def updates(ctx: ViewContext) -> Page:
    """Polled by an open page: the present state of the approvals that it shows, and new ones."""
    if len(shown := ctx.query("shown").split()) > MOST_FOLLOWED:
        raise Refusal(Code.ERR721, f"'shown' takes up to {MOST_FOLLOWED} ids.")
    ahead, facts = await _waiting(ctx)
    states = await asyncio.gather(*map(cards(ctx).live, shown))
    room = PAGE - sum(state["status"] == "pending" for state in states)
    new = [one for one in ahead if one.id not in shown][: max(room, 0)]
    # The next page starts at the first one that this page lacks.
    on_page = {*shown, *(one.id for one in new)}
    count = next((at for at, one in enumerate(ahead) if one.id not in on_page), len(ahead))
    news = {"states": states, "approvals": await _cards(ctx, new), "next": _next(ahead, count)}
    return Page("news", facts | news)


async def one(ctx: ViewContext) -> Page:
    return Page("approval", {"approval": await cards(ctx).card(ctx.request.match_info["id"])})


async def decide(ctx: ViewContext) -> URL:
    named = ctx.request.match_info
    call, approve = ctx.call(reason=ctx.reason), named["verb"] == "approve"
    try:
        await result_of(ctx.gateway.approvals.decide(call, named["id"], approve=approve))
    except Refusal as refusal:
        # A double click sends the form twice, and the browser shows the second answer.
        now = await cards(ctx).live(named["id"]) if refusal.code is Code.ERR773 else None
        is_given = now and now["has_approved"] and now["status"] in ("pending", "approved", "spent")
        if not (is_given if approve else now and now["status"] == "rejected"):
            raise
    return (URL(ROOT) / "approvals" / named["id"]).with_fragment("decision")


async def _waiting(ctx: ViewContext) -> tuple[list[Waiting], dict[str, Any]]:
    """Those from this page on, and the figures of all pages."""
    filters = {name: ctx.query(name) for name in _FILTERS}
    filters["user"] = user_label(ctx, filters["user"][:_LONGEST_FILTER])
    everything = await cards(ctx).waiting()
    matching = [one for one in everything if one.matches(**filters)]
    ahead = [one for one in matching if one.place >= ctx.query("from")]
    return ahead, {
        "filters": filters,
        "total": len(everything),
        "matching": len(matching),
        "mine": sum(one.needs_me for one in matching),
    }


def _next(ahead: list[Waiting], shown: int) -> str | None:
    return ahead[shown].place if len(ahead) > shown else None


async def _cards(ctx: ViewContext, waiting: list[Waiting]) -> list[dict[str, Any]]:
    return await asyncio.gather(*(cards(ctx).card(one.id) for one in waiting))
