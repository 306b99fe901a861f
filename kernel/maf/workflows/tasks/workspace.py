"""The workspace that a task's agents share.

A field is visible if the reader `needs` it, unless its writer has `shares` that leave it out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from maf.agent.profile import Profile
from maf.contracts import Json
from maf.workflows.tasks.record import Entry, Piece

TASK_DATA, REFERENCE = "task data", "reference"
NO_ANSWER = "no_answer_in_time_from"


class Input(NamedTuple):
    source: str | None
    payload: Json
    kind: str


def with_answer(workspace: Sequence[Entry], writer: Profile, payload: Json) -> list[Entry]:
    """Add an answer's shared fields.

    An answer that is not an object goes under the writer's name.
    """
    values = payload if isinstance(payload, dict) else {writer.name: payload}
    new = [
        Entry(writer.name, k, v)
        for k, v in values.items()
        if _matches(k, [*writer.shares] or ["*"])
    ]
    return [e for e in workspace if not (e.writer == writer.name and e.key in values)] + new


def inputs_for(
    reader: Profile,
    pieces: Sequence[Piece],
    workspace: Sequence[Entry],
    agents: Mapping[str, Profile],
) -> Iterator[Input]:
    for piece in pieces:
        writer = agents.get(piece.source or "")
        if writer is None or piece.addressed:
            yield Input(piece.source, piece.payload, TASK_DATA)
        elif not isinstance(piece.payload, dict):
            from_workspace = _matches(writer.name, reader.needs)
            if not from_workspace and _kind(writer, writer.name, reader):
                yield Input(piece.source, piece.payload, TASK_DATA)
        elif not reader.needs:
            fields = piece.payload.items()
            shared = {k: v for k, v in fields if _kind(writer, k, reader)}
            yield Input(piece.source, shared, TASK_DATA)

    needed: dict[tuple[str, str], dict[str, Json]] = {}
    for entry in workspace:
        if _matches(entry.key, reader.needs) and (
            kind := _kind(agents[entry.writer], entry.key, reader)
        ):
            needed.setdefault((entry.writer, kind), {})[entry.key] = entry.value
    yield from (Input(writer, values, kind) for (writer, kind), values in needed.items())


def unmet(reader: Profile, inputs: Sequence[Input]) -> list[str]:
    fields = [key for one in inputs if isinstance(one.payload, dict) for key in one.payload]
    if NO_ANSWER in fields:
        return []  # The reader is told which branches were late, and makes do.
    return [need for need in reader.needs if not any(fnmatchcase(key, need) for key in fields)]


def to_produce(writer: Profile, wanted: Sequence[str], agents: Mapping[str, Profile]) -> list[str]:
    """Of the fields that later steps need, those that this writer may be the one to give."""

    def shares(agent: Profile, need: str) -> bool:
        return any(fnmatchcase(need, own) or fnmatchcase(own, need) for own in agent.shares)

    fields = [need for need in dict.fromkeys(wanted) if need not in agents]
    if writer.shares:
        return [need for need in fields if shares(writer, need)]
    return [need for need in fields if not any(shares(other, need) for other in agents.values())]


def _kind(writer: Profile, key: str, reader: Profile) -> str | None:
    if not writer.shares:
        return TASK_DATA
    for pattern, share in writer.shares.items():
        if fnmatchcase(key, pattern) and _matches(reader.name, share.readers):
            return REFERENCE if share.reference else TASK_DATA
    return None


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
