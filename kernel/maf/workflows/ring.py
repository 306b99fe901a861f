"""The round-robin workflow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Unpack

from maf.errors import ConfigError, Halt
from maf.workflows.diagram import Diagram, Endpoints
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Piece, Work
from maf.workflows.workflow import Member, Options, Workflow


class TokenRing(Workflow):
    """Passes a shared object, the token, through its steps for a number of laps.

    Each member may change only its own fields.
    """

    def __init__(
        self,
        name: str,
        steps: Sequence[Member],
        *,
        fields: Mapping[str, str | Sequence[str]],
        laps: int = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(name, steps, options)
        self._fields = {
            who: [own] if isinstance(own, str) else list(own) for who, own in fields.items()
        }
        owned = [field for own in self._fields.values() for field in own]
        names = {step if isinstance(step, str) else step.name for step in steps}
        if self._fields.keys() != names or len(owned) != len(set(owned)):
            raise ConfigError(f"{name}: 'fields' lists each member, and gives each field one owner")
        if type(laps) is not int or laps < 1:
            raise ConfigError(f"{name}: 'laps' is a whole number, from 1")
        self._laps = laps

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        if self._laps > job.limits.max_iterations:
            raise Halt("MAX_ITERATIONS", f"{self.name} has more laps than max_iterations.")
        token, path = list(work.pieces), work.path
        for lap in range(self._laps):
            # The number of laps is fixed, so each lap counts its hops from the start of the ring.
            path = work.path
            for number, step in enumerate(self._members):
                given = Work(work.task_type, token, path, is_in_ring=True)
                turn = await step._execute(job, f"{step_id}/{lap}.{number}:{step.name}", given)
                for piece in turn.pieces:
                    token = _apply_changes(token, piece, self._fields[step.name])
                path = turn.path
        return Work(work.task_type, token, path)

    def _draw(self, diagram: Diagram) -> Endpoints:
        diagram.open(self.name)
        ends = [step._draw(diagram) for step in self._members]
        for before, after in pairwise(ends):
            diagram.link(before.last, after.first)
        diagram.link(ends[-1].last, ends[0].first, f"{self._laps} laps")
        diagram.close()
        return Endpoints(ends[0].first, ends[-1].last)


def _apply_changes(token: Sequence[Piece], answer: Piece, own: Sequence[str]) -> list[Piece]:
    """Merge a member's own fields into the token.

    Each field keeps its writer, who is the source of its next hand-off.
    """
    if isinstance(answer.payload, dict):
        changes = {field: answer.payload[field] for field in own if field in answer.payload}
    else:
        changes = dict.fromkeys(own if len(own) == 1 else (), answer.payload)
    kept = [
        Piece(p.source, {k: v for k, v in p.payload.items() if k not in changes}, p.addressed)
        if isinstance(p.payload, dict)
        else p
        for p in token
    ]
    return [
        piece
        for piece in (*kept, Piece(answer.source, changes, True))
        if piece.payload not in ({}, None)
    ]
