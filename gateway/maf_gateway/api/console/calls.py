"""The audit's calls: searching them, and one in full."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from yarl import URL

from maf_gateway.api.console.context import ROOT, Page, ViewContext
from maf_gateway.api.console.labels import task_label, user_label
from maf_gateway.audit import activity, reading, record, states
from maf_gateway.audit.activity import Summary
from maf_gateway.audit.search import Query
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Policy
from maf_gateway.tokens import Role

PAGE = 50


class _Trouble(NamedTuple):
    any_of: list[tuple[str, str]]
    keeps: Callable[[Summary], bool]


def _codes(*names: str) -> list[tuple[str, str]]:
    return [("code", name) for name in names]


_TROUBLES = {
    "failed": _Trouble(_codes(*states.FAILURE_CODES), lambda call: call.ending == "failed"),
    "withheld": _Trouble(
        [("decision", "deny"), *_codes(Code.ERR724.name)], lambda call: call.ending == "withheld"
    ),
    "alerted": _Trouble(
        [("kind", "action"), *_codes(Code.ERR703.name, Code.ERR711.name, Code.ERR734.name)],
        lambda call: call.alert,
    ),
}
_FILTERS = (*record.FACETS, "trouble", "since", "until")
_LOWER_CASE = ("call_id", "approval_id", "decision", "kind", "trouble")
_LONGEST_FILTER = 256
_RECORDS_OF_A_CALL = 20


async def search(ctx: ViewContext) -> URL:
    ctx.session.operator.require(Role.AUDITOR)
    return URL(f"{ROOT}/calls").with_query(_filters(ctx, ctx.form_field))


async def listing(ctx: ViewContext) -> Page:
    filters = _filters(ctx, ctx.query)
    if (trouble := _TROUBLES.get(filters.get("trouble", ""))) is None and "trouble" in filters:
        raise Refusal(Code.ERR721, f"'trouble' is one of {', '.join(_TROUBLES)}.")
    since, until = (_moment(filters[end]) if end in filters else None for end in ("since", "until"))
    if since and until and since >= until:
        raise Refusal(Code.ERR721, "The range ends before it starts.")
    facets = {f: _spellings(ctx.policy, f, filters[f]) for f in record.FACETS if f in filters}
    any_of, keeps = trouble or ([], None)
    found = await ctx.find(Query(facets, any_of, keeps, since, until), PAGE)
    return Page("calls", {"filters": filters, "found": found})


async def one(ctx: ViewContext) -> Page:
    terms = [record.term("call_id", ctx.request.match_info["id"].lower())]
    if not (found := await ctx.ledger.search(terms, None, _RECORDS_OF_A_CALL)):
        detail = "The audit has no such call. One that waits for approval is recorded when it ends."
        raise Refusal(Code.ERR772, detail)
    call, records = activity.brief(found[0][1]), [reading.shown(link) for _, link in found]
    facts = {"call": call, "records": records, "rule": _rule(ctx.policy, call.rule)}
    resolution = await activity.resolution_of(ctx.ledger, call.call_id)
    return Page("call", facts | {"resolution": resolution})


def _rule(policy: Policy, name: str | None) -> dict[str, Any] | None:
    written = [(rule.name, rule.spec.description, rule) for rule in policy.rules]
    written += ((c.spec.name, c.spec.description, c.trigger) for c in policy.checks)
    for own, description, rule in written:
        if own == name:
            condition = rule.spec.condition.model_dump(mode="json", exclude_none=True)
            return {"name": name, "description": description, "condition": condition}
    return None


def _filters(ctx: ViewContext, given: Callable[[str], str]) -> dict[str, str]:
    filters = {name: text for name in _FILTERS if (text := given(name))}
    if any(len(text) > _LONGEST_FILTER for text in filters.values()):
        raise Refusal(Code.ERR721, f"A filter has at most {_LONGEST_FILTER} characters.")
    tidy: dict[str, Callable[[str], str]] = dict.fromkeys(_LOWER_CASE, str.lower) | {
        "code": str.upper,
        "task": lambda text: task_label(ctx, text),
        "user": lambda text: user_label(ctx, text),
    }
    return {name: tidy.get(name, str)(text) for name, text in filters.items()}


def _spellings(policy: Policy, facet: str, text: str) -> list[str]:
    """The index is exact. The policy knows its own names, and an id gets the usual cases."""
    if facet not in ("agent", "tool", "task", "user"):
        return [text]
    tools = policy.tools_and_models
    names: Iterable[str] = policy.agents if facet == "agent" else tools if facet == "tool" else ()
    known = [name for name in names if name.casefold() == text.casefold()]
    return [text, *known] if known else [text, text.lower(), text.upper(), text.title()]


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (OverflowError, ValueError):
        raise Refusal(Code.ERR721, "Write the time as 2030-01-31T17:00, in UTC.") from None
