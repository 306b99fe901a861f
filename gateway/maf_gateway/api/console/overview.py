"""What needs attention. It reads counters and present states, and never the audit."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from maf_gateway.api.console import health
from maf_gateway.api.console.approvals import cards
from maf_gateway.api.console.context import Page, ViewContext
from maf_gateway.audit.statistics import PERIODS, Counts, Period
from maf_gateway.errors import Code, Refusal
from maf_gateway.tokens import Role

LISTED = 8


async def totals(ctx: ViewContext, period: Period) -> tuple[Counts, dict[int, Counts]]:
    buckets, total = await ctx.gateway.handler.statistics.read(period), Counts()
    for counts in buckets.values():
        total.add(counts)
    return total, buckets


async def page(ctx: ViewContext) -> Page:
    if (period := PERIODS.get(chosen := ctx.query("period").lower() or "day")) is None:
        raise Refusal(Code.ERR721, f"'period' is one of {', '.join(PERIODS)}.")
    (total, buckets), policy, env = await totals(ctx, period), ctx.policy, ctx.gateway.env
    tools = policy.tools_and_models
    failing = _largest(
        {name: endings.get("failed", 0) for name, endings in total.endings.items() if name in tools}
    )
    switches = ctx.gateway.kill_switches
    circuits = await asyncio.gather(*(switches.circuit_of(tools[n]) for n in failing[:LISTED]))
    agents = map(env.breaker.status_of, policy.agents.values())
    is_auditor = ctx.session.operator.may(Role.AUDITOR)
    has_prices = any(spent["cost"] for spent in total.spend.values())
    unit = "cost" if has_prices else "tokens"

    def chart(table: str, ending: str | None = None, only: str | None = None) -> health.Chart:
        bars = []
        for start, counts in buckets.items():
            sums = Counter[str]()
            for figures in getattr(counts, table).values():
                for name, figure in figures.items():
                    sums[ending or name] += figure if only in (None, name) else 0
            bars.append(health.Bar(datetime.fromtimestamp(start, UTC), +sums))
        return health.of_bars(bars, period.bucket)

    return Page(
        "overview",
        {
            "periods": PERIODS,
            "chosen": chosen,
            "since": datetime.fromtimestamp(min(buckets), UTC),
            "total": total,
            "listed": LISTED,
            "calls": chart("endings"),
            "alerts": chart("alerts", "denied"),
            "spend": chart("spend", "agent", unit),
            "unit": unit,
            "waiting": await cards(ctx).waiting(),
            "unknown": await ctx.gateway.unknown_outcomes.oldest_first() if is_auditor else None,
            "restricted": [one for one in agents if one["stopped"] or one["demoted"]],
            "disabled": [s for s in map(switches.state_of, tools.values()) if s["disabled"]],
            "alerted": _largest({name: sum(c.values()) for name, c in total.alerts.items()}),
            "failing": failing,
            "circuits": circuits,
            "spenders": _largest({name: spent[unit] for name, spent in total.spend.items()}),
        },
    )


def _largest(figures: Mapping[str, float]) -> list[str]:
    return sorted((name for name in figures if figures[name]), key=lambda n: (-figures[n], n))
