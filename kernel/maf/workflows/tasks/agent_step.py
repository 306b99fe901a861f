"""An agent's turn in a task. All that it is told has passed the gateway's message checkpoint."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import msgspec

from maf import jsontext
from maf.agent import backoff, context
from maf.agent.live import work_once
from maf.agent.profile import Profile, unfenced
from maf.contracts import Json, Result
from maf.errors import Halt
from maf.workflows.tasks import workspace
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Piece, Work


async def take_turn(agent: Profile, job: Job, place: str, work: Work) -> Work:
    path = (*work.path, agent.name)
    await job.scope.take_hop(place, path, None)
    job.record.note("step.start", agent=agent.name, place=place)
    with job.agent_at_work(agent.name):
        result = await _with_retries(agent, job, place, work)
    payload = _payload(result)
    if agent.min_confidence is not None and not _is_confident(payload, agent.min_confidence):
        text = (
            f"{agent.name}'s confidence is not at least {agent.min_confidence:g}. Use its answer?"
        )
        ruling = await job.ask(place, "low_confidence", agent.name, text, payload)
        if ruling.values:
            payload = (payload if isinstance(payload, dict) else {}) | ruling.values
    job.record.usage += result.usage
    job.record.workspace = workspace.written(job.record.workspace, agent, payload)
    job.record.note("step.end", agent=agent.name, place=place)
    return Work(work.task_type, [Piece(agent.name, payload)], path)


async def _with_retries(agent: Profile, job: Job, place: str, work: Work) -> Result:
    """A retry goes on from the step's checkpoint, so its earlier calls are not made again."""
    session_id, tries = f"{job.record.task.id}/{place}", 0
    while True:
        try:
            briefing = partial(_briefing, agent, job, place, work)
            return await work_once(agent, job.scope, session_id, briefing, (*work.path, agent.name))
        except Halt as halt:
            if not halt.failure.resumable or tries >= job.limits.step_retries:
                raise Halt(halt.failure.code, f"{agent.name}: {halt.failure.message}") from None
            job.record.note("step.retry", agent=agent.name, place=place, code=halt.failure.code)
        await backoff.pause(agent.on_failure.backoff_s, tries := tries + 1)


async def _briefing(agent: Profile, job: Job, place: str, work: Work) -> str:
    task = job.record.task
    started = datetime.fromtimestamp(job.record.started_at, UTC).isoformat(timespec="seconds")
    about = {"id": task.id, "task_type": work.task_type, "started_at": started}
    about |= {"data_may_be_used_for": task.data_use} if task.data_use else {}
    readings = list(workspace.readings(agent, work.pieces, job.record.workspace, job.agents))
    room = agent.budget.working // 2 // max(len(readings), 1)

    async def deliver(number: int, reading: workspace.Reading) -> str:
        # The author is no agent, so the reader itself asks the gateway what it may see.
        source = job.agents[reading.source] if reading.source else agent
        message = job.envelope(
            place, number, source.name, agent.name, work.task_type, reading.payload
        )
        shown = await job.scope.hand_off(source, agent, **msgspec.structs.asdict(message))
        if reading.source is None:
            return f"Request: {jsontext.as_text(shown)}"
        return context.fence(f"agent:{source.name}", shown, room, reading.kind)

    parts = await asyncio.gather(*(deliver(*numbered) for numbered in enumerate(readings)))
    return "\n\n".join([f"Task: {jsontext.dumps(about)}", *parts])


def _payload(result: Result) -> Json:
    """An answer that is a JSON object or list is data; any other is text."""
    with suppress(ValueError):
        if isinstance(value := jsontext.loads(unfenced(result.summary)), dict | list):
            return value
    return result.summary


def _is_confident(payload: Json, least: float) -> bool:
    confidence = payload.get("confidence") if isinstance(payload, dict) else None
    return isinstance(confidence, int | float | Decimal) and least <= confidence <= 1
