"""What a task changed, as the audit tells it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import msgspec

from maf_gateway.audit.reading import links_with
from maf_gateway.audit.record import Kind, term
from maf_gateway.errors import Decision
from maf_gateway.stores.backend import Backend

HAPPENED, DID_NOT_HAPPEN = "it happened", "it did not happen"


class Event(msgspec.Struct):
    """The part of a record that a rollback needs."""

    kind: Kind
    call_id: str
    time: datetime
    agent: str | None = None
    user: str | None = None
    user_key: str | None = None
    action: str | None = None
    task_shared: bool = False
    tool: str | None = None
    decision: Decision | None = None
    code: str | None = None
    reason: str | None = None
    sent: bool = False
    tool_status: int | None = None
    concerns: str | None = None
    parent: str | None = None
    replay_of: str | None = None
    undoes: str | None = None
    hosts: list[str] | None = None
    local: bool = False


@dataclass
class WriteCall:
    intent: Event
    effect: Literal["happened", "none", "unsure"] = "unsure"
    within_workspace: bool = False
    """A local tool that reached no host can have changed nothing else."""
    undone: bool = False
    skills: set[str] = field(default_factory=set)
    """The calls of the skills that it was a step of, at any depth."""


_decode = msgspec.json.Decoder(Event).decode


async def of_call(backend: Backend, call_id: str) -> Event | None:
    found = await backend.search([term("call_id", call_id)], None, 1)
    return _decode(found[0][1].body) if found else None


async def of_task(backend: Backend, label: str) -> list[Event]:
    """Oldest first. Agents that chose the same task id are not told apart."""
    return [_decode(link.body) async for link in links_with(backend, [term("task", label)])][::-1]


def steps_in(events: list[Event]) -> dict[str, WriteCall]:
    """The calls that may have changed something, by id, oldest first."""
    steps: dict[str, WriteCall] = {}
    parents = defaultdict(set)
    for event in events:
        if event.parent:
            parents[event.replay_of or event.call_id].add(event.parent)
        if event.kind == "intent" and not event.undoes:
            steps[event.call_id] = WriteCall(event)
        elif event.kind == "call" and (step := steps.get(event.call_id)):
            status = (event.tool_status or 0) // 100
            step.within_workspace = event.local and not event.hosts
            if status == 2 or (event.tool_status == 303 and event.code is None):
                step.effect = "happened"
            elif status == 4 or not event.sent:
                step.effect = "none"
        elif event.kind == "call" and (step := steps.get(event.undoes or "")):
            step.undone |= event.code is None
        elif event.action == "resolve" and event.code is None and event.concerns in steps:
            steps[event.concerns].effect = "happened" if event.reason == HAPPENED else "none"
    for call_id, step in steps.items():
        above = parents[call_id]
        while above:
            step.skills |= above
            above = set().union(*(parents[skill] for skill in above))
    return steps
