"""Runs an agent as a workflow step. All of its input passes the gateway's hand-off check."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import msgspec

from maf import jsontext
from maf.agent import backoff, context
from maf.agent.live import run_nested
from maf.agent.output import strip_code_fence
from maf.agent.profile import Profile
from maf.contracts import Json, Result
from maf.errors import Halt
from maf.workflows.tasks import workspace
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Piece, Work

FIELD = re.compile(r"\{(\w+)\}")
WHOLE_INPUT = "input"


async def run_agent_step(
    agent: Profile, job: Job, step_id: str, work: Work, template: str | None = None
) -> Work:
    path = (*work.path, agent.name)
    await job.scope.count_hop(step_id, path, None)
    job.record.add_event("step.start", agent=agent.name, place=step_id)
    with job.agent_running(agent.name):
        result = await _with_retries(agent, job, step_id, work, template)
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


async def _with_retries(
    agent: Profile, job: Job, step_id: str, work: Work, template: str | None
) -> Result:
    """Run the step. A retry resumes from its checkpoint, so earlier calls are not repeated."""
    session_id, tries = f"{job.record.task.id}/{step_id}", 0
    while True:
        try:
            build_input = partial(_build_input, agent, job, step_id, work, template)
            return await run_nested(
                agent, job.scope, session_id, build_input, (*work.path, agent.name)
            )
        except Halt as halt:
            if not halt.failure.resumable or tries >= job.limits.step_retries:
                raise Halt.of(halt.failure, f"{agent.name}: ") from None
            job.record.add_event(
                "step.retry", agent=agent.name, place=step_id, code=halt.failure.code
            )
        await backoff.pause(agent.on_failure.backoff_s, tries := tries + 1)


async def _build_input(
    agent: Profile, job: Job, step_id: str, work: Work, template: str | None
) -> str:
    task = job.record.task
    started = datetime.fromtimestamp(job.record.started_at, UTC).isoformat(timespec="seconds")
    about = {"id": task.id, "task_type": work.task_type, "started_at": started}
    about |= {"data_may_be_used_for": task.data_use} if task.data_use else {}
    inputs = list(workspace.inputs_for(agent, work.pieces, job.record.workspace, job.agents))
    if template is not None:
        inputs = _template_inputs(agent, job, work, inputs, template)
    # A ring's first lap comes before its later members have written anything.
    if not work.is_in_ring and (unmet := workspace.unmet(agent, inputs)):
        detail = f"It needs {', '.join(unmet)}, and no earlier step gave and shared that."
        raise Halt("UNMET_NEED", detail)
    room = agent.budget.working // 2 // max(len(inputs), 1)

    async def deliver(number: int, item: workspace.Input) -> workspace.Input:
        # The task's payload has no sending agent, so the reader sends it to itself to be masked.
        source = job.agents[item.source] if item.source else agent
        message = job.envelope(
            step_id, number, source.name, agent.name, work.task_type, item.payload
        )
        shown = await job.scope.hand_off(source, agent, **msgspec.structs.asdict(message))
        return item._replace(payload=shown)

    def shown(item: workspace.Input, value: Json, label: str = "") -> str:
        if item.source is None:
            return label + jsontext.as_text(value)
        return context.wrap_untrusted(f"agent:{item.source}", value, room, item.kind)

    def filled(found: re.Match[str]) -> str:
        if (name := found[1]) == WHOLE_INPUT:
            return "\n".join(shown(one, one.payload) for one in inputs if one.kind == WHOLE_INPUT)
        having = [one for one in inputs if isinstance(one.payload, dict) and name in one.payload]
        if not having:
            raise Halt("UNMET_NEED", f"It needs {name}, and no earlier step gave and shared that.")
        return shown(having[-1], having[-1].payload[name])

    inputs = await asyncio.gather(*(deliver(*numbered) for numbered in enumerate(inputs)))
    answer_format = _answer_format(agent, job, work)
    if template is None:
        data = (shown(one, one.payload, "Request: ") for one in inputs)
        parts = [f"Task: {jsontext.dumps(about)}", answer_format, *data]
    else:
        parts = [FIELD.sub(filled, template), answer_format]
    return "\n\n".join(filter(None, parts))


def _template_inputs(
    agent: Profile, job: Job, work: Work, needed: list[workspace.Input], template: str
) -> list[workspace.Input]:
    """A field may also come from the task's payload, at any step."""
    payload, inputs = job.record.task.payload, []
    if isinstance(payload, dict) and (own := {k: payload[k] for k in agent.needs if k in payload}):
        inputs.append(workspace.Input(None, own, workspace.TASK_DATA))
    if WHOLE_INPUT in FIELD.findall(template):
        whole = workspace.inputs_for(replace(agent, needs=()), work.pieces, (), job.agents)
        inputs += (one._replace(kind=WHOLE_INPUT) for one in whole)
    return inputs + (needed if agent.needs else [])


def _answer_format(agent: Profile, job: Job, work: Work) -> str:
    fields = workspace.to_produce(agent, work.wanted, job.agents)
    if agent.output or work.answer_format or not fields:
        return work.answer_format
    return (
        f"Answer with one JSON object. Later steps need its fields {', '.join(fields)}, in which * "
        "stands for any name. Give each that your work can supply."
    )


def _payload(result: Result) -> Json:
    """Return an answer as data if it is a JSON object or list, and otherwise as text."""
    with suppress(ValueError):
        if isinstance(value := jsontext.loads(strip_code_fence(result.summary)), dict | list):
            return value
    return result.summary


def _is_confident(payload: Json, least: float) -> bool:
    confidence = payload.get("confidence") if isinstance(payload, dict) else None
    return isinstance(confidence, int | float | Decimal) and least <= confidence <= 1
