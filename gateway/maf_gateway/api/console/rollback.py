"""A rollback's plan, running it, and its report."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from yarl import URL

from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.api.console.labels import task_label
from maf_gateway.api.console.tasks import SHARED
from maf_gateway.audit import activity, reading, record, states
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.tokens import Role

_ORDER = ("label", "owner", "user", "task_id", "to")


async def submit(ctx: ViewContext) -> URL:
    """Only the button on a plan's page runs it; any other form leads to the plan."""
    order = {name: ctx.form_field(name) for name in _ORDER}
    # Anyone but an admin goes on to the pipeline's refusal, and learns nothing of the id.
    is_admin = ctx.session.operator.may(Role.ADMIN)
    if is_admin and task_label(ctx, order["task_id"]) != order["label"]:
        raise Refusal(Code.ERR721, "That is not this task's id.")
    query = {"order": ctx.seal(order)}
    if ctx.form_field("confirmed") == "yes" or not is_admin:
        call = _call(ctx, order, skip=ctx.form.getall("skip", []))
        await result_of(ctx.gateway.rollback.run(call))
        query["ran"] = call.id
    return URL(f"{ROOT}/rollback").with_query(query)


async def page(ctx: ViewContext) -> Page:
    order = ctx.unseal("order")
    if not ctx.query("ran"):
        report = await result_of(ctx.gateway.rollback.run(_call(ctx, order, dry_run=True)))
    elif not (
        (ran := await activity.of_call(ctx.ledger, ctx.query("ran"))) and (report := ran.report)
    ):
        raise Refusal(Code.ERR772, "The audit has no report of this rollback.")
    steps: list[dict[str, Any]] = report["steps"]
    terms = [record.term("task", order["label"]), record.term("kind", "intent")]
    wanted, sent = {step["call_id"] for step in steps}, {}
    async for link in reading.links_with(ctx.ledger, terms):
        if (intent := activity.brief(link)).call_id in wanted:
            sent[intent.call_id] = intent
    impacts = defaultdict[str, float](float)
    for intent in sent.values():
        if intent.impact:
            impacts[str(intent.tool)] += intent.impact
    statuses = [step["status"] for step in steps]
    facts = {"state": states.of_rollback(report["status"], statuses), "totals": Counter(statuses)}
    return Page(
        "rollback", facts | {"order": order, "report": report, "sent": sent, "impacts": impacts}
    )


def _call(ctx: ViewContext, order: dict[str, str], **more: Json) -> Call:
    own = {} if order["owner"] == SHARED else {"agent": order["owner"], "user": order["user"]}
    call = ctx.call(shared=not own, to=order["to"] or None, **own, **more)
    call.task_id = order["task_id"]
    return call
