"""The fan-out and join workflow."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Unpack

from msgspec.structs import replace

from maf.agent.step import Step
from maf.contracts import Json
from maf.errors import Halt, Suspended
from maf.workflows.diagram import Diagram, Endpoints
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.join import Join
from maf.workflows.tasks.record import Entry, Piece, Work
from maf.workflows.tasks.workspace import NO_ANSWER
from maf.workflows.workflow import Member, Options, Workflow

MAX_SUBTASKS = 32

_SPLIT = '{"tasks": [{"task_type": "…", "payload": "…"}]}'


class Router(Workflow):
    """Runs each branch that declares the work's `task_type` in parallel, and joins the results."""

    def __init__(
        self,
        name: str,
        branches: Sequence[Member],
        *,
        supervisor: Member | None = None,
        aggregator: Member | None = None,
        agree_on: Sequence[str] = (),
        join_timeout_s: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(name, branches, options)
        self._branch_count = len(branches)
        self._has_supervisor, self._has_aggregator = supervisor is not None, aggregator is not None
        self._given += [member for member in (supervisor, aggregator) if member is not None]
        self._agree_on = [agree_on] if isinstance(agree_on, str) else list(agree_on)
        self._join_timeout_s = join_timeout_s

    @property
    def _branches(self) -> list[Step]:
        return self._members[: self._branch_count]

    def _task_types(self) -> list[str]:
        if "task_type" in self._options:
            return super()._task_types()
        members = [self._members[self._branch_count]] if self._has_supervisor else self._branches
        return [task_type for member in members for task_type in member._task_types()]

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        parts = [work]
        if self._has_supervisor:
            supervisor = self._members[self._branch_count]
            asked = replace(work, answer_format=self._split_format())
            parts = _subtasks(await supervisor._execute(job, f"{step_id}/split", asked))
        wanted = (*(self._members[-1]._needs() if self._has_aggregator else ()), *work.wanted)
        routes = [
            (branch, replace(part, wanted=wanted, is_in_ring=work.is_in_ring))
            for part in parts
            for branch in self._matching_branches(part.task_type)
        ]
        joined = await job.once(
            f"{step_id}/join", partial(self._fan_out, job, step_id, work.task_type, routes)
        )
        joined = await self._resolve_conflicts(job, step_id, joined)
        if not self._has_aggregator:
            return joined
        joined = replace(work, pieces=joined.pieces, path=joined.path)
        return await self._members[-1]._execute(job, f"{step_id}/gather", joined)

    def _split_format(self) -> str:
        about: dict[str, str] = {}
        for branch in self._branches:
            for task_type in branch._task_types():
                about[task_type] = about.get(task_type) or next(branch._agents()).description
        listed = "".join(f"\n- {name}{f': {text}' if text else ''}" for name, text in about.items())
        return f"Split the work, and answer with JSON alone: {_SPLIT}. The task types are:{listed}"

    def _matching_branches(self, task_type: str) -> list[Step]:
        if matching := [branch for branch in self._branches if task_type in branch._task_types()]:
            return matching
        known = ", ".join(sorted({t for branch in self._branches for t in branch._task_types()}))
        raise Halt(
            "NO_ROUTE",
            f"No branch of {self.name} declares this task_type. They declare: {known or 'none'}.",
        )

    async def _fan_out(
        self, job: Job, step_id: str, task_type: str, routes: Sequence[tuple[Step, Work]]
    ) -> Work:
        join: Join[Work] = Join(len(routes))
        waits: dict[int, Suspended] = {}

        async def follow(number: int, branch: Step, part: Work) -> None:
            try:
                outcome = await branch._execute(job, f"{step_id}/{number}:{branch.name}", part)
                join.put(job.envelope(step_id, number, branch.name, self.name, task_type, outcome))
            except Suspended as suspended:
                waits[number] = suspended
                join.give_up(number)
            except Exception:
                join.give_up()
                raise

        running = [
            asyncio.create_task(follow(number, *route)) for number, route in enumerate(routes)
        ]
        try:
            arrived = await join.gather(self._join_timeout_s)
        finally:
            for branch in running:
                branch.cancel()
            outcomes = await asyncio.gather(*running, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        if waits:
            raise Suspended(
                [wait for number in sorted(waits) for wait in waits[number].waiting_for]
            )
        if not arrived:
            raise Halt("TIMEOUT", f"No branch of {self.name} answered in time.")
        pieces = [piece for message in arrived for piece in message.payload.pieces]
        came = {message.sequence_no for message in arrived}
        if late := [branch.name for number, (branch, _) in enumerate(routes) if number not in came]:
            job.record.add_event("join.gaps", place=step_id, branches=late)
            pieces.append(Piece(None, {NO_ANSWER: late}))
        return Work(task_type, pieces, max((message.payload.path for message in arrived), key=len))

    async def _resolve_conflicts(self, job: Job, step_id: str, work: Work) -> Work:
        answers = [piece for piece in work.pieces if isinstance(piece.payload, dict)]
        claims = {
            name: [
                {"agent": p.source, "value": p.payload[name]} for p in answers if name in p.payload
            ]
            for name in self._agree_on
        }
        disputed = {
            name: made
            for name, made in claims.items()
            if any(c["value"] != made[0]["value"] for c in made)
        }
        if not disputed:
            return work
        fields = ", ".join(disputed)
        ruling = await job.ask(
            step_id,
            "conflict",
            f"{self.name}: {fields}",
            f"The agents disagree on {fields}.",
            disputed,
        )
        parties = {piece.source for piece in answers}
        job.record.workspace = [
            Entry(e.writer, e.key, ruling.values.get(e.key, e.value)) if e.writer in parties else e
            for e in job.record.workspace
        ]
        pieces = [
            Piece(p.source, {k: ruling.values.get(k, v) for k, v in p.payload.items()})
            if p in answers
            else p
            for p in work.pieces
        ]
        return Work(work.task_type, pieces, work.path)

    def _draw(self, diagram: Diagram) -> Endpoints:
        diagram.open(self.name)
        fork, join = diagram.node("route", "{}"), diagram.node("join", "()")
        first, last = [fork], [join]
        if self._has_supervisor:
            first, before = self._members[self._branch_count]._draw(diagram)
            diagram.link(before, [fork])
        for branch in self._branches:
            ends = branch._draw(diagram)
            diagram.link([fork], ends.first, ", ".join(branch._task_types()))
            diagram.link(ends.last, [join])
        if self._has_aggregator:
            after, last = self._members[-1]._draw(diagram)
            diagram.link([join], after)
        diagram.close()
        return Endpoints(first, last)


def _subtasks(split: Work) -> list[Work]:
    """Parse a supervisor's answer.

    It chooses task types, and cannot choose which agent runs them.
    """
    piece = split.pieces[-1]
    listed: Json = piece.payload.get("tasks") if isinstance(piece.payload, dict) else piece.payload
    fits = isinstance(listed, list) and 0 < len(listed) <= MAX_SUBTASKS
    if not (
        fits and all(isinstance(t, dict) and isinstance(t.get("task_type"), str) for t in listed)
    ):
        raise Halt("BAD_SPLIT", f"A supervisor answers {_SPLIT}, with 1 to {MAX_SUBTASKS} tasks.")
    return [
        Work(t["task_type"], [Piece(piece.source, t.get("payload"), True)], split.path)
        for t in listed
    ]
