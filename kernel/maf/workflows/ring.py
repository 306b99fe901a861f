"""Steps in a circle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Unpack

from maf.errors import ConfigError, Halt
from maf.workflows.step import Diagram, Ends
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Piece, Work
from maf.workflows.workflow import Member, Options, Shape


class TokenRing(Shape):
    """One token goes round for a number of laps. Each member may change its own fields alone."""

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

    async def _walk(self, job: Job, place: str, work: Work) -> Work:
        if self._laps > job.limits.max_iterations:
            raise Halt("MAX_ITERATIONS", f"{self.name} has more laps than max_iterations.")
        token, path = list(work.pieces), work.path
        for lap in range(self._laps):
            # Laps are declared, so each counts its hops and hand-offs from the ring's start.
            path = work.path
            for number, step in enumerate(self._members):
                turn = await step._walk(
                    job, f"{place}/{lap}.{number}:{step.name}", Work(work.task_type, token, path)
                )
                for piece in turn.pieces:
                    token = _changed(token, piece, self._fields[step.name])
                path = turn.path
        return Work(work.task_type, token, path)

    def _draw(self, diagram: Diagram) -> Ends:
        diagram.open(self.name)
        ends = [step._draw(diagram) for step in self._members]
        for before, after in pairwise(ends):
            diagram.link(before.last, after.first)
        diagram.link(ends[-1].last, ends[0].first, f"{self._laps} laps")
        diagram.close()
        return Ends(ends[0].first, ends[-1].last)


def _changed(token: Sequence[Piece], said: Piece, own: Sequence[str]) -> list[Piece]:
    """Each field keeps its writer, who is the source when it is next handed on."""
    if isinstance(said.payload, dict):
        changes = {field: said.payload[field] for field in own if field in said.payload}
    else:
        changes = dict.fromkeys(own if len(own) == 1 else (), said.payload)
    kept = [
        Piece(p.source, {k: v for k, v in p.payload.items() if k not in changes}, p.addressed)
        if isinstance(p.payload, dict)
        else p
        for p in token
    ]
    return [
        piece
        for piece in (*kept, Piece(said.source, changes, True))
        if piece.payload not in ({}, None)
    ]
