"""Takes all of a call's quotas in one trip to the fast state, and returns what it did not use."""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from maf_gateway.admission.tickets import current_ticket
from maf_gateway.call import Call
from maf_gateway.call import Kind as CallKind
from maf_gateway.checks.budgets import DAY_S, user_of
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, PolicyPath, Refusal, Unavailable
from maf_gateway.findings import Allowance
from maf_gateway.logs import log
from maf_gateway.policy.model import Agent
from maf_gateway.state import circuit, tasks
from maf_gateway.stores.fast import Kind, Quota, Taken

_SLOT_POLL_S = 0.1


class _Limits(NamedTuple):
    """One agent's quotas for one tool. Each rate has the policy key that sets it."""

    circuit: Sequence[Quota]
    rates: dict[Quota, str]
    slots: Sequence[Quota]
    has_user_rates: bool


_by_agent: WeakKeyDictionary[Agent, dict[str, _Limits]] = WeakKeyDictionary()


async def quotas(call: Call, env: Environment) -> None:
    """The circuit is closed, and the budgets, rates and slots have room. All are taken, or none."""
    if call.kind is not CallKind.MODEL:
        return await _take(call, env)
    # A model call waits for room, as long as the model's `max_wait_s` allows.
    deadline = env.clock.monotonic() + call.policy.models[call.name].spec.max_wait_s
    while True:
        try:
            return await _take(call, env)
        except Refusal as refusal:
            pause = _SLOT_POLL_S if refusal.reason == "concurrency" else refusal.retry_after or 0
            late = env.clock.monotonic() + pause > deadline
            if refusal.code is not Code.ERR741 or late or env.handler.draining:
                raise
        with current_ticket().interruptible():
            await env.clock.sleep(pause + random.random() * _SLOT_POLL_S)
        env.revocations.require_live(call.token_refs)
        env.kill_switches.require_not_stopped(call.agent.name)
        env.kill_switches.require_enabled(call.tool.name)


async def _take(call: Call, env: Environment) -> None:
    known = _by_agent.setdefault(call.agent, {})
    limits = known.get(call.tool.name) or known.setdefault(call.tool.name, _limits_of(call))
    if limits.has_user_rates:
        limits = limits._replace(
            rates=limits.rates | _rates(call, user_of(call), "user_rate_limit")
        )
    # A skill that resumes is one call, which pays once.
    paid = call.attempt is not None and call.attempt.charged
    # A lookup is the gateway's call, and the agent's budgets do not pay for it.
    is_lookup = call.kind is CallKind.LOOKUP
    budgets = {} if paid or is_lookup else _budgets(call, env.clock.time())
    rates = {} if paid else limits.rates
    gate = [tasks.Tasks.gate(call.task)] if call.task else []
    # The first quota that is full names the refusal, so the gravest come first.
    wanted = [*gate, *budgets, *limits.circuit, *rates, *limits.slots]
    call.record.admitted_ms = call.elapsed_ms
    taken = await env.fast.take(wanted)
    call.task_checked = True
    rates_at = len(wanted) - len(rates) - len(limits.slots)
    call.allowance = _allowance(wanted, taken, range(rates_at, rates_at + len(rates)))
    if taken.refused is not None:
        raise _refusal(call, limits, budgets, wanted[taken.refused], taken.waits[taken.refused])

    failures = taken.used[rates_at - 1]
    if probe := circuit.probe(call.tool, failures):
        probing = await env.fast.take([limits.circuit[0], probe])
        if probing.refused is not None:
            await env.fast.give_back(taken.ticket, wanted)
            raise circuit.is_open(call.tool, 1)
        call.cleanups.append(partial(_give_back, call, env, probing.ticket, [probe], [probe], None))
    call.cleanups.append(
        partial(_give_back, call, env, taken.ticket, wanted, limits.slots, failures)
    )
    for key in dict.fromkeys(rates.values()) if call.trace is not None else ():
        call.note("the limit has room", *call.tool.at, key)


async def _give_back(
    call: Call,
    env: Environment,
    ticket: Any,
    taken: Sequence[Quota],
    slots: Sequence[Quota],
    failures: int | None,
) -> None:
    """Slots always go back. The rest do if nothing was sent, by a step or a snapshot either."""
    if call.attempt:
        call.attempt.charged |= call.sent
    # What cannot be given back expires by itself, and must not cost the caller its result.
    try:
        if unused := slots if call.sent else taken:
            await env.fast.give_back(ticket, unused)
        if call.answer and failures is not None:
            failed = call.answer.failed and not call.answer.is_redirect
            if failures or failed:
                await circuit.note(env.fast, call.tool, failed=failed)
    except Unavailable as error:
        log(logging.WARNING, "quota_not_returned", call_id=call.id, cause=str(error))


def _limits_of(call: Call) -> _Limits:
    tool = call.tool
    rates = _rates(call, call.agent.name, "rate_limit") | _rates(call, "*", "total_rate_limit")
    # A slot is a lease, so that a crash cannot leak it.
    most = tool.spec.max_concurrency
    slots = [Quota(tool.state("slots"), Kind.LEASE, most, tool.longest_s)] if most else []
    has_user_rates = bool(tool.spec.user_rate_limit.windows())
    return _Limits((circuit.gate(tool), circuit.failures(tool)), rates, slots, has_user_rates)


def _rates(call: Call, owner: str, key: str) -> dict[Quota, str]:
    return {
        Quota(call.tool.state(f"rate:{owner}:{seconds}"), Kind.LEASE, limit, seconds): key
        for limit, seconds in getattr(call.tool.spec, key).windows()
    }


def _budgets(call: Call, now: float) -> dict[Quota, PolicyPath]:
    agent, task, settings = call.agent, call.task, call.policy.task
    budgets: dict[Quota, PolicyPath] = {}
    if task and (most := settings.max_calls):
        budgets[Quota(task.state("calls"), Kind.COUNT, most, settings.ttl_s)] = "task", "max_calls"
    if task and (most := agent.spec.max_calls_per_task):
        own = Quota(task.state(f"calls:{agent.name}"), Kind.COUNT, most, settings.ttl_s)
        budgets[own] = "agents", agent.name, "max_calls_per_task"
    if most := agent.spec.per_user.max_calls_per_day:
        key = f"{{agent:{agent.name}/{user_of(call)}}}:calls:{int(now // DAY_S)}"
        at = "agents", agent.name, "per_user", "max_calls_per_day"
        budgets[Quota(key, Kind.COUNT, most, DAY_S)] = at
    return budgets


def _allowance(wanted: Sequence[Quota], taken: Taken, rates: range) -> Allowance | None:
    """The rate limit with the least room left; of equals, the one that frees last."""
    tightest = None
    for index in rates:
        quota = wanted[index]
        left = max(quota.limit - taken.used[index] - (taken.refused is None), 0)
        reset = taken.waits[index] or quota.seconds
        if tightest is None or (left, -reset) < (tightest.remaining, -tightest.reset_s):
            tightest = Allowance(quota.limit, int(quota.seconds), left, reset)
    return tightest


def _refusal(
    call: Call, limits: _Limits, budgets: dict[Quota, PolicyPath], full: Quota, wait: float
) -> Refusal:
    tool = call.tool
    if full in budgets:
        whose = "This user's daily" if "per_user" in budgets[full][2:] else "This task's"
        detail = f"{whose} budget of calls is spent. Stop."
        return Refusal(Code.ERR742, detail, at=budgets[full])
    if full in limits.circuit:
        return circuit.is_open(tool, wait)
    if full in limits.rates and call.allowance:
        detail, at = "The rate limit is reached. Try again later.", (*tool.at, limits.rates[full])
        return Refusal(Code.ERR741, detail, at=at, retry_after=call.allowance.reset_s)
    if full in limits.slots:
        detail = "The tool is running as many calls as it may. Try again shortly."
        at = (*tool.at, "max_concurrency")
        return Refusal(Code.ERR741, detail, reason="concurrency", at=at, retry_after=1)
    return tasks.closed()
