"""Token budgets. A request reserves an estimate, so that many at once cannot all slip under."""

from __future__ import annotations

import time
from collections.abc import Sequence

from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.stores.fast import UNLIMITED, FastState, Kind, Quota

_DAY_S = 86400


async def reserve(fast: FastState, call: Call, tokens: int) -> Sequence[Quota]:
    agent, task = call.agent, call.policy.task
    today = f"{{agent:{agent.name}}}:tokens:{int(time.time() // _DAY_S)}"
    budgets: list[tuple[str, int | None, float]] = [(today, agent.spec.max_tokens_per_day, _DAY_S)]
    if call.task:
        own = call.task.state(f"tokens:{agent.name}")
        budgets += [(call.task.state("tokens"), task.max_tokens, task.ttl_s)]
        budgets += [(own, agent.spec.max_tokens_per_task, task.ttl_s)]
    quotas = [
        Quota(key, Kind.COUNT, most, seconds, tokens) for key, most, seconds in budgets if most
    ]
    if quotas and (full := (await fast.take(quotas)).refused) is not None:
        whose = (
            "Your budget of tokens for today"
            if quotas[full].key == today
            else "This task's budget of tokens"
        )
        raise Refusal(Code.ERR742, f"{whose} is spent. Stop.", reason="tokens")
    return quotas


async def settle(fast: FastState, reserved: Sequence[Quota], tokens: int) -> None:
    if reserved and (more := tokens - reserved[0].weight):
        difference = [quota._replace(limit=UNLIMITED, weight=abs(more)) for quota in reserved]
        await (fast.take(difference) if more > 0 else fast.give_back("", difference))
