"""Where a value went. The value is posted, and is in no URL, page, record or log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from yarl import URL

from maf_gateway.api.admin import trace
from maf_gateway.api.console.context import ROOT, Page, ViewContext, result_of
from maf_gateway.api.console.graphs import Graph
from maf_gateway.audit.lineage import MAX_RECORDS, Lineage, Transfer, sought_for
from maf_gateway.errors import Code, Refusal
from maf_gateway.tokens import Role

PAGE = 100

_FINGERPRINT = re.compile(r"[0-9a-f]{20}")


async def follow(ctx: ViewContext) -> URL:
    value, fingerprint = ctx.form_field("value"), ctx.form_field("fingerprint")
    if not (_FINGERPRINT.fullmatch(fingerprint) if fingerprint else value):
        raise Refusal(Code.ERR721, "Type the value to follow.")
    if not ctx.session.operator.may(Role.AUDITOR):
        await result_of(trace(ctx.gateway, ctx.call(), []))  # It records the refusal.
    fingerprints, types = ctx.gateway.stores.fingerprints, ctx.policy.pii_types
    sought = [("", fingerprint)] if fingerprint else sought_for(fingerprints, value, types)
    return URL(f"{ROOT}/lineage").with_query(of=ctx.seal(sought))


async def page(ctx: ViewContext) -> Page:
    if not ctx.query("of"):
        return Page("lineage", {"lineage": None})
    found = await result_of(trace(ctx.gateway, ctx.call(), ctx.unseal("of")))
    lineage = msgspec.convert(found, Lineage)
    steps, paging = ctx.page_of(lineage.steps, PAGE)
    facts = {"lineage": lineage, "steps": steps, "most": MAX_RECORDS}
    return Page("lineage", facts | paging | {"graph": _graph(lineage.steps)})


def _graph(steps: Sequence[Transfer]) -> Graph:
    """An agent or tool gets one node for each number of hops at which the value reached it."""
    graph = Graph()
    holders: dict[tuple[str | None, str | None], int] = {}
    moves: Counter[tuple[str, str, str]] = Counter()

    def node(role: str, name: str | None, column: int) -> str:
        graph.add(key := f"{role}/{name}/{column}", column, name or "unknown", role, role)
        return key

    for step in steps:
        is_result = step.kind == "result"
        column = 0 if is_result else holders.get((step.task, step.source), 1)
        source = node("tool" if is_result else "agent", step.source, column)
        role = "tool" if step.kind == "argument" else "agent"
        moves[source, node(role, step.target, column + 1), step.how] += 1
        if role == "agent" and step.how != "blocked":
            holders.setdefault((step.task, step.target), column + 1)
    for (source, target, how), count in moves.items():
        times = f" ×{count}" if count > 1 else ""
        graph.join(source, target, how.replace("_", " ") + times, how)
    return graph.laid_out(in_order=False)
