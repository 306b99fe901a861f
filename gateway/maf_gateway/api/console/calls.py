"""The audit's calls: searching them, one in full, and those whose outcome is unknown."""

from __future__ import annotations

import re
from datetime import UTC, datetime

from yarl import URL

from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.audit import activity, reading, record
from maf_gateway.errors import Code, Refusal
from maf_gateway.tokens import Role

PAGE = 50

_FOLDED = {"code": str.upper, "call_id": str.lower, "approval_id": str.lower}
_FINGERPRINTED = re.compile(r"<TASK_[0-9a-f]{20}>|<ERASED>")
_USER_PLACEHOLDER = re.compile(r"<\w+>")
_LONGEST_FILTER = 256
_RECORDS_OF_A_CALL = 20


async def search(ctx: ViewContext) -> URL:
    """The form is posted, since a task's or user's id may be personal. The URL gets its label."""
    ctx.session.operator.require(Role.AUDITOR)
    wanted = {name: ctx.form_field(name) for name in (*record.FACETS, "until")}
    return URL(f"{ROOT}/calls").with_query(_filters(ctx, wanted))


async def listing(ctx: ViewContext) -> Page:
    filters = _filters(ctx, {name: ctx.query(name) for name in (*record.FACETS, "until")})
    facets, before = dict(filters), ctx.number("before")
    if (until := facets.pop("until", None)) and before is None:
        before = await activity.cursor_at(ctx.gateway.stores.ledger.backend, _moment(until))
    return Page("calls", {"filters": filters, "found": await ctx.latest(PAGE, before, **facets)})


async def one(ctx: ViewContext) -> Page:
    terms = [record.term("call_id", ctx.request.match_info["id"])]
    found = await ctx.gateway.stores.ledger.backend.search(terms, None, _RECORDS_OF_A_CALL)
    if not found:
        detail = "The audit has no such call. One that waits for approval is recorded when it ends."
        raise Refusal(Code.ERR772, detail)
    records = [reading.shown(link) for _, link in found]
    return Page("call", {"call": activity.brief(found[0][1]), "records": records})


async def unknown(ctx: ViewContext, resolved: str | None = None) -> Page:
    if (after := ctx.query("after")).strip("0123456789abcdef"):
        raise Refusal(Code.ERR721, "'after' takes a call's id.")
    found = await ctx.gateway.unknown_outcomes.page(after, PAGE + 1)
    return Page("unknown", {"calls": found[:PAGE], "more": len(found) > PAGE, "resolved": resolved})


async def resolve(ctx: ViewContext) -> Page:
    call = ctx.call(outcome=ctx.form_field("outcome"), reason=ctx.reason)
    resolved = await result_of(
        ctx.gateway.unknown_outcomes.resolve(call, ctx.form_field("call_id"))
    )
    return await unknown(ctx, resolved["outcome"])


def task_label(ctx: ViewContext, id_or_label: str) -> str:
    if is_fingerprinted(id_or_label):
        return id_or_label
    return record.task_label(ctx.gateway.stores.fingerprints, id_or_label)


def is_fingerprinted(label: str) -> bool:
    return _FINGERPRINTED.fullmatch(label) is not None


def _filters(ctx: ViewContext, wanted: dict[str, str]) -> dict[str, str]:
    filters = {name: _FOLDED.get(name, str)(text) for name, text in wanted.items() if text}
    if any(len(text) > _LONGEST_FILTER for text in filters.values()):
        raise Refusal(Code.ERR721, f"A filter has at most {_LONGEST_FILTER} characters.")
    if "task" in filters:
        filters["task"] = task_label(ctx, filters["task"])
    if "user" in filters and not _USER_PLACEHOLDER.fullmatch(filters["user"]):
        filters["user"] = ctx.gateway.env.users.label_of(ctx.policy, filters["user"])
    return filters


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Refusal(Code.ERR721, "Write the time as 2030-01-31T17:00, in UTC.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
