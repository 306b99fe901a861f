"""Rate limits, the concurrency limit and the task's budget, as quotas."""

from __future__ import annotations

from collections.abc import Sequence

from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.findings import Allowance
from maf_gateway.policy.model import Tool
from maf_gateway.stores.fast import Kind, Quota


def rates(agent: str, tool: Tool) -> list[Quota]:
    return [
        Quota(tool.state(f"rate:{owner}:{seconds}"), Kind.LEASE, limit, seconds)
        for owner, limits in ((agent, tool.spec.rate_limit), ("*", tool.spec.total_rate_limit))
        for limit, seconds in limits.windows()
    ]


def slots(tool: Tool) -> list[Quota]:
    """A slot is given back after the call. It is a lease, so that a crash cannot leak it."""
    limit = tool.spec.max_concurrency
    return [Quota(tool.state("slots"), Kind.LEASE, limit, tool.longest_s)] if limit else []


def budget(call: Call) -> list[Quota]:
    limit = call.agent.spec.max_calls_per_task
    if call.task is None:
        return []
    task = call.policy.task
    return [
        Quota(call.task.state(name), Kind.COUNT, most, task.ttl_s)
        for name, most in (("calls", task.max_calls), (f"calls:{call.agent.name}", limit))
        if most
    ]


def allowance(
    quotas: Sequence[Quota], used: Sequence[int], waits: Sequence[float], *, spent: bool
) -> Allowance | None:
    """The rate limit with the least room left; of equals, the one that frees last."""
    tightest = None
    for quota, count, wait in zip(quotas, used, waits, strict=False):
        left = max(quota.limit - count - spent, 0)
        reset = wait or quota.seconds
        if tightest is None or (left, -reset) < (tightest.remaining, -tightest.reset_s):
            tightest = Allowance(quota.limit, int(quota.seconds), left, reset)
    return tightest


def over_rate(wait: float) -> Refusal:
    return Refusal(Code.ERR741, "The rate limit is reached. Try again later.", retry_after=wait)


def over_concurrency() -> Refusal:
    detail = "The tool is running as many calls as it may. Try again shortly."
    return Refusal(Code.ERR741, detail, reason="concurrency", retry_after=1)


def over_budget() -> Refusal:
    return Refusal(Code.ERR742, "This task has made as many calls as it may. Stop.")
