"""Runs a step as a task, in this process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from maf.agent.profile import with_delegates
from maf.agent.runtime import Resources
from maf.contracts import Result, Status
from maf.errors import InUse
from maf.settings import TaskLimits, validated
from maf.workflows.tasks.driver import Driver

if TYPE_CHECKING:
    from maf.agent.step import Step

_POLL_S = 0.5


def driver_for(
    step: Step, resources: Resources, throttle: Callable[[], Awaitable[None]] | None = None
) -> Driver:
    agents = with_delegates(step._agents())
    written = {**next(step._agents()).task_limits, **step._own_limits()}
    limits = validated(TaskLimits, written, "limits")
    members = (agent for agent in agents.values() if agent.name != step.name)
    inner = [([agent], agent.writes) for agent in members if agent.writes is not None]
    options = (
        step._listener,
        throttle,
        step._unmask,
        step._own_scope(),
        [*inner, *step._inner_scopes()],
    )
    return Driver(resources, step.name, step._execute, agents, limits, *options)


async def run_task(step: Step, resources: Resources, task_id: str, wait_s: float) -> Result:
    """It waits `wait_s` for a person, and for as long as the task's limits allow for an outage."""
    driver, deadline = driver_for(step, resources), time.monotonic() + wait_s
    while True:
        try:
            record = await driver.drive(task_id)
        except InUse:
            await asyncio.sleep(_POLL_S)
            continue
        left = (
            record.poll_delay_s
            if record.status is Status.SUSPENDED
            else deadline - time.monotonic()
        )
        if record.has_ended or left <= 0:
            return record.result()
        await asyncio.sleep(min(left, record.poll_delay_s))
