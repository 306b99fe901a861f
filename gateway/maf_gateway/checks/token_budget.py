"""Token budgets. A request reserves an estimate, so that many at once cannot all slip under."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, PolicyPath, Refusal, Unavailable
from maf_gateway.model_api import BYTES_A_TOKEN
from maf_gateway.stores.fast import UNLIMITED, Kind, Quota

_DAY_S = 86400


async def token_budget(call: Call, env: Environment) -> None:
    """The agent's and the task's token budgets have room. The reply's usage is then charged."""
    agent, task, settings = call.agent, call.task, call.policy.task
    today, own = int(env.clock.time() // _DAY_S), ("agents", agent.name)
    budgets: dict[PolicyPath, tuple[str, int | None, float]] = {
        (*own, "max_tokens_per_day"): (
            f"{{agent:{agent.name}}}:tokens:{today}",
            agent.spec.max_tokens_per_day,
            _DAY_S,
        )
    }
    if task:
        most, ttl_s = agent.spec.max_tokens_per_task, settings.ttl_s
        budgets["task", "max_tokens"] = task.state("tokens"), settings.max_tokens, ttl_s
        budgets[*own, "max_tokens_per_task"] = task.state(f"tokens:{agent.name}"), most, ttl_s
    in_prompt = (await call.body()).size // BYTES_A_TOKEN
    quotas = {
        at: Quota(key, Kind.COUNT, most, seconds, in_prompt + call.prompt.reply_tokens)
        for at, (key, most, seconds) in budgets.items()
        if most
    }
    reserved = list(quotas.values())
    if reserved and (full := (await env.fast.take(reserved)).refused) is not None:
        at = list(quotas)[full]
        whose = "Today's" if at[-1] == "max_tokens_per_day" else "This task's"
        detail = f"{whose} budget of tokens is spent. Stop."
        raise Refusal(Code.ERR742, detail, reason="tokens", at=at)
    call.cleanups.append(partial(_settle, call, env, reserved, in_prompt))


async def _settle(call: Call, env: Environment, reserved: Sequence[Quota], in_prompt: int) -> None:
    record, used = call.record, 0
    if record.sent and (record.tool_status or 0) < 300:
        used = record.tokens = call.reply.tokens(in_prompt)
    env.metrics.tokens.labels(call.name, call.agent.name).inc(used)
    if reserved and (more := used - reserved[0].weight):
        difference = [quota._replace(limit=UNLIMITED, weight=abs(more)) for quota in reserved]
        with suppress(Unavailable):
            await (env.fast.take(difference) if more > 0 else env.fast.give_back("", difference))
