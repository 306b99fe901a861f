"""Budgets in tokens and money. A request reserves an estimate, so that many cannot slip under."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from maf_gateway.audit.record import Usage
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, PolicyPath, Refusal, Unavailable
from maf_gateway.model_api import BYTES_A_TOKEN
from maf_gateway.policy.schema.spec import Price
from maf_gateway.stores.fast import UNLIMITED, Kind, Quota

DAY_S = 86400
# Prices are for a million tokens, so money is counted in millionths.
_MILLION = 10**6


class _Budget(NamedTuple):
    at: PolicyPath
    key: str
    limit: int
    seconds: float
    is_money: bool = False


async def budgets(call: Call, env: Environment) -> None:
    """The budgets in tokens and money have room. The reply's usage is then charged."""
    if (reply_tokens := call.prompt.reply_tokens) is None:
        return
    estimate = Usage(input=call.scan.size // BYTES_A_TOKEN, output=reply_tokens)
    applying = list(_budgets(call, env.clock.time()))
    reserved = [
        Quota(one.key, Kind.COUNT, one.limit, one.seconds, _amount(call, one, estimate))
        for one in applying
    ]
    if reserved and (full := (await env.fast.take(reserved)).refused) is not None:
        raise _spent(applying[full])
    call.cleanups.append(partial(_settle, call, env, applying, reserved, estimate.input))


def user_of(call: Call) -> str:
    """Calls with no user count as one user's, or leaving the user out would lift the limits."""
    return f"user/{call.user.key if call.user else ''}"


def _budgets(call: Call, now: float) -> Iterator[_Budget]:
    agent, task, settings = call.agent, call.task, call.policy.task
    today, own, scope = int(now // DAY_S), ("agents", agent.name), f"{{agent:{agent.name}}}"
    per_user, of_user = (*own, "per_user"), f"{{agent:{agent.name}/{user_of(call)}}}"
    if most := agent.spec.max_tokens_per_day:
        yield _Budget((*own, "max_tokens_per_day"), f"{scope}:tokens:{today}", most, DAY_S)
    if most := agent.spec.per_user.max_tokens_per_day:
        yield _Budget((*per_user, "max_tokens_per_day"), f"{of_user}:tokens:{today}", most, DAY_S)
    if task and (most := settings.max_tokens):
        yield _Budget(("task", "max_tokens"), task.state("tokens"), most, settings.ttl_s)
    if task and (most := agent.spec.max_tokens_per_task):
        key = task.state(f"tokens:{agent.name}")
        yield _Budget((*own, "max_tokens_per_task"), key, most, settings.ttl_s)
    model = call.policy.models[call.name].spec
    for at, spec, key in (
        (own, agent.spec, f"{scope}:cost"),
        (per_user, agent.spec.per_user, f"{of_user}:cost"),
        (call.tool.at, model, call.tool.state("cost")),
    ):
        if money := spec.max_cost_per_day:
            limit = math.ceil(money * _MILLION)
            yield _Budget((*at, "max_cost_per_day"), f"{key}:{today}", limit, DAY_S, True)
        if money := spec.max_cost_per_month:
            limit, month = math.ceil(money * _MILLION), time.strftime("%Y-%m", time.gmtime(now))
            yield _Budget((*at, "max_cost_per_month"), f"{key}:{month}", limit, 31 * DAY_S, True)


def _amount(call: Call, budget: _Budget, usage: Usage) -> int:
    price = call.policy.models[call.name].spec.price
    return math.ceil(_millionths(price, usage)) if budget.is_money and price else usage.total


def _millionths(price: Price, usage: Usage) -> float:
    cached = price.input if price.cached_input is None else price.cached_input
    written = price.input if price.cache_write is None else price.cache_write
    parts = (usage.input * price.input, usage.output * price.output)
    return round(sum(parts) + usage.cached_input * cached + usage.cache_write * written, 6)


def _spent(budget: _Budget) -> Refusal:
    key = str(budget.at[-1])
    whose = {"day": "Today's", "month": "This month's"}.get(key.rpartition("_")[2], "This task's")
    what = "money" if budget.is_money else "tokens"
    return Refusal(
        Code.ERR742, f"{whose} budget of {what} is spent. Stop.", reason=what, at=budget.at
    )


async def _settle(
    call: Call,
    env: Environment,
    applying: Sequence[_Budget],
    reserved: Sequence[Quota],
    in_prompt: int,
) -> None:
    record, used, names = call.record, Usage(), (call.name, call.agent.name)
    if record.sent and (record.tool_status or 0) < 300:
        used = record.usage = call.reply.usage(in_prompt)
        record.tokens = used.total
        if price := call.policy.models[call.name].spec.price:
            record.cost = round(_millionths(price, used) / _MILLION, 12)
            env.metrics.cost.labels(*names).inc(record.cost)
    env.metrics.tokens.labels(*names).inc(used.total)
    more: list[Quota] = []
    less: list[Quota] = []
    for budget, quota in zip(applying, reserved, strict=True):
        if difference := _amount(call, budget, used) - quota.weight:
            change = quota._replace(limit=UNLIMITED, weight=abs(difference))
            (more if difference > 0 else less).append(change)
    with suppress(Unavailable):
        if more:
            await env.fast.take(more)
        if less:
            await env.fast.give_back("", less)
