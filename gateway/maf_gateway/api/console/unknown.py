"""The writes whose outcome is unknown, and resolving them."""

from __future__ import annotations

import asyncio

from yarl import URL

from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.audit import activity, history
from maf_gateway.errors import Code, Refusal

PAGE = 50


async def listing(ctx: ViewContext) -> Page:
    """A page starts at a call and not at a position, so resolving one makes none slip past."""
    service = ctx.gateway.unknown_outcomes
    everything = [(f"{c.time:%Y%m%d%H%M%S%f}{c.call_id}", c) for c in await service.oldest_first()]
    ahead = [(place, call) for place, call in everything if place >= ctx.query("from")]
    calls = [call for _, call in ahead[:PAGE]]
    sent = await asyncio.gather(*(activity.of_call(ctx.ledger, call.call_id) for call in calls))
    readable = await asyncio.gather(*map(service.open_calls.is_readable, calls))
    facts = {"total": len(everything), "skipped": len(everything) - len(ahead)}
    rows = list(zip(calls, sent, readable, strict=True))
    return Page("unknown", facts | {"rows": rows, "next": ahead[PAGE][0] if ahead[PAGE:] else None})


async def resolve(ctx: ViewContext) -> URL:
    """It leads to a page of its own, which has no button that a second click could hit."""
    call_id, outcome = ctx.form_field("call_id"), ctx.form_field("outcome")
    try:
        call = ctx.call(outcome=outcome, reason=ctx.reason)
        call_id = (await result_of(ctx.gateway.unknown_outcomes.resolve(call, call_id)))["call_id"]
    except Refusal as refusal:
        # A double click sends the form twice, and the browser shows the second answer.
        done = (
            await activity.resolution_of(ctx.ledger, call_id)
            if refusal.code is Code.ERR773
            else None
        )
        if not done or (done.reason == history.HAPPENED) != (outcome == "happened"):
            raise
    return URL(ROOT) / "unknown" / call_id


async def resolved(ctx: ViewContext) -> Page:
    if not (resolution := await activity.resolution_of(ctx.ledger, ctx.request.match_info["id"])):
        raise Refusal(Code.ERR772, "Nobody has resolved a call with this id.")
    return Page("resolved", {"resolution": resolution})
