"""Runs an agent as a workflow step. All of its input passes the gateway's hand-off check."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import msgspec

from maf import jsontext
from maf.agent import backoff, context
from maf.agent.live import run_nested
from maf.agent.profile import Profile, strip_code_fence
from maf.contracts import Json, Result
from maf.errors import Halt
from maf.workflows.tasks import workspace
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Piece, Work


async def run_agent_step(agent: Profile, job: Job, step_id: str, work: Work) -> Work:
    path = (*work.path, agent.name)
    await job.scope.count_hop(step_id, path, None)
    job.record.add_event("step.start", agent=agent.name, place=step_id)
    with job.agent_running(agent.name):
        result = await _with_retries(agent, job, step_id, work)
    payload = _payload(result)
    if agent.min_confidence is not None and not _is_confident(payload, agent.min_confidence):
        text = (
            f"{agent.name}'s confidence is not at least {agent.min_confidence:g}. Use its answer?"
        )
        ruling = await job.ask(step_id, "low_confidence", agent.name, text, payload)
        if ruling.values:
            payload = (payload if isinstance(payload, dict) else {}) | ruling.values
    job.record.usage += result.usage
    job.record.workspace = workspace.with_answer(job.record.workspace, agent, payload)
    job.record.add_event("step.end", agent=agent.name, place=step_id)
    return Work(work.task_type, [Piece(agent.name, payload)], path)


async def _with_retries(agent: Profile, job: Job, step_id: str, work: Work) -> Result:
    """Run the step. A retry resumes from its checkpoint, so earlier calls are not repeated."""
    session_id, tries = f"{job.record.task.id}/{step_id}", 0
    while True:
        try:
            build_input = partial(_build_input, agent, job, step_id, work)
            return await run_nested(
                agent, job.scope, session_id, build_input, (*work.path, agent.name)
            )
        except Halt as halt:
            if not halt.failure.resumable or tries >= job.limits.step_retries:
                raise Halt(halt.failure.code, f"{agent.name}: {halt.failure.message}") from None
            job.record.add_event(
                "step.retry", agent=agent.name, place=step_id, code=halt.failure.code
            )
        await backoff.pause(agent.on_failure.backoff_s, tries := tries + 1)


async def _build_input(agent: Profile, job: Job, step_id: str, work: Work) -> str:
    task = job.record.task
    started = datetime.fromtimestamp(job.record.started_at, UTC).isoformat(timespec="seconds")
    about = {"id": task.id, "task_type": work.task_type, "started_at": started}
    about |= {"data_may_be_used_for": task.data_use} if task.data_use else {}
    inputs_for = list(workspace.inputs_for(agent, work.pieces, job.record.workspace, job.agents))
    room = agent.budget.working // 2 // max(len(inputs_for), 1)

    async def deliver(number: int, item: workspace.Input) -> str:
        # The task's payload has no sending agent, so the reader sends it to itself to be masked.
        source = job.agents[item.source] if item.source else agent
        message = job.envelope(
            step_id, number, source.name, agent.name, work.task_type, item.payload
        )
        shown = await job.scope.hand_off(source, agent, **msgspec.structs.asdict(message))
        if item.source is None:
            return f"Request: {jsontext.as_text(shown)}"
        return context.wrap_untrusted(f"agent:{source.name}", shown, room, item.kind)

    parts = await asyncio.gather(*(deliver(*numbered) for numbered in enumerate(inputs_for)))
    return "\n\n".join([f"Task: {jsontext.dumps(about)}", *parts])


def _payload(result: Result) -> Json:
    """Return an answer as data if it is a JSON object or list, and otherwise as text."""
    with suppress(ValueError):
        if isinstance(value := jsontext.loads(strip_code_fence(result.summary)), dict | list):
            return value
    return result.summary


def _is_confident(payload: Json, least: float) -> bool:
    confidence = payload.get("confidence") if isinstance(payload, dict) else None
    return isinstance(confidence, int | float | Decimal) and least <= confidence <= 1
