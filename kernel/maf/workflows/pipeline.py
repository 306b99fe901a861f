"""The sequential workflow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Unpack

from msgspec.structs import replace

from maf.workflows.diagram import Diagram, Endpoints
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Work
from maf.workflows.workflow import Member, Options, Workflow


class Pipeline(Workflow):
    """Runs its steps in order, and passes each result to the next step."""

    def __init__(self, name: str, steps: Sequence[Member], **options: Unpack[Options]) -> None:
        super().__init__(name, steps, options)

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        given = work
        for number, step in enumerate(self._members):
            later = self._members[number + 1 :]
            work = replace(
                work,
                wanted=(*(need for other in later for need in other._needs()), *given.wanted),
                answer_format="" if later else given.answer_format,
                is_in_ring=given.is_in_ring,
            )
            work = await step._execute(job, f"{step_id}/{number}:{step.name}", work)
        return work

    def _draw(self, diagram: Diagram) -> Endpoints:
        diagram.open(self.name)
        ends = [step._draw(diagram) for step in self._members]
        for before, after in pairwise(ends):
            diagram.link(before.last, after.first)
        diagram.close()
        return Endpoints(ends[0].first, ends[-1].last)
