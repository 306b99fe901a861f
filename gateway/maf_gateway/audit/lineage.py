"""Answers "where did this value go?" from the fingerprints in audit records."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from urllib.parse import unquote

import msgspec

from maf_gateway.audit.reading import PAGE, links_with
from maf_gateway.audit.record import (
    USER_TYPE,
    AuditRecord,
    term,
    value_fingerprint,
    value_term,
)
from maf_gateway.keys import Fingerprints
from maf_gateway.stores.backend import Backend
from maf_pii import canonical

MAX_RECORDS = 10_000

_BEFORE, _AFTER = "\"'“‘<[「 ", "\"'”’>]」.,;:!?。，； "
_NAMED = re.compile(r"[^<>]*<([^<>]+)>")
_LINK = re.compile(r"(?:mailto|tel|sms):([^?]+)(?:\?.*)?", re.I)


class Transfer(msgspec.Struct):
    """One move of a value: from a tool's field or an agent, to an agent or a tool's field."""

    time: datetime
    call_id: str
    task: str | None
    type: str
    kind: str
    """`result`, `argument`, `message`, `unmask`, or `user` for the id of a task's user."""
    source: str | None
    target: str | None
    field: str
    how: str
    """`clear`, `masked`, `blocked`, or `in_doubt` for a write whose end was never recorded."""
    restored: bool = False
    """The agent sent a placeholder, and the gateway put the value back."""
    user: str | None = None


class Lineage(msgspec.Struct):
    steps: list[Transfer]
    truncated: bool


Sought = tuple[str, str]
"""A type, and a fingerprint. With no type, the value is not sought as a user's id."""


def sought_for(fingerprints: Fingerprints, value: str, types: Collection[str]) -> list[Sought]:
    """A value has a fingerprint for each type that it may have been taken for."""
    typed = [(t, canonical(t, text)) for text in _as_pasted(value) for t in sorted(types)]
    return [
        (pii_type, value_fingerprint(fingerprints, pii_type, text))
        for pii_type, text in dict.fromkeys([*typed, (USER_TYPE, value)])
    ]


def _as_pasted(value: str) -> list[str]:
    """It may come with a display name, a link's scheme, quotes or a sentence's full stop."""
    bare = value.strip().rstrip(_AFTER).lstrip(_BEFORE)
    if named := _NAMED.fullmatch(value.strip().rstrip(".,;")):
        bare = named[1]
    if link := _LINK.fullmatch(bare):
        bare = unquote(link[1])
    return list(dict.fromkeys(filter(None, (value, bare))))


async def trace_value(
    backend: Backend, fingerprints: Fingerprints, value: str, types: Collection[str]
) -> Lineage:
    return await trace(backend, sought_for(fingerprints, value, types))


async def trace(backend: Backend, sought: Sequence[Sought]) -> Lineage:
    lineage = await _moves(backend, [one for kind, one in sought if kind != USER_TYPE])
    for pii_type, fingerprint in (one for one in sought if one[0]):
        lineage.steps += await _as_user(backend, pii_type, f"<{pii_type.upper()}_{fingerprint}>")
    lineage.steps.sort(key=lambda step: step.time)
    return lineage


async def _as_user(backend: Backend, pii_type: str, label: str) -> list[Transfer]:
    """One step for each agent and task, among the user's newest records."""
    steps = {}
    for _, link in await backend.search([term("user", label)], None, PAGE):
        record = msgspec.json.decode(link.body, type=AuditRecord)
        target = record.agent or record.operator
        head = record.time, record.call_id, record.task, pii_type
        steps[target, record.task] = Transfer(*head, "user", None, target, "", "masked", user=label)
    return list(steps.values())


async def _moves(backend: Backend, sought: Iterable[str]) -> Lineage:
    """Oldest step first. Past MAX_RECORDS records, the oldest are left out."""
    steps: list[Transfer] = []
    records = 0
    for fingerprint in sought:
        ended = set()
        async for link in links_with(backend, [value_term(fingerprint)]):
            if (records := records + 1) > MAX_RECORDS:
                break
            record = msgspec.json.decode(link.body, type=AuditRecord)
            if record.kind != "intent" or record.call_id not in ended:
                steps += _steps(record, fingerprint)
            ended.add(record.call_id)
    steps.sort(key=lambda step: step.time)
    return Lineage(steps, truncated=records > MAX_RECORDS)


def _steps(record: AuditRecord, fingerprint: str) -> Iterator[Transfer]:
    agent, tool = record.agent, record.tool
    restored = dict.fromkeys(record.restored or ())
    delivered: str = record.delivered or "blocked"
    if record.kind == "message":
        moves = [("message", agent, record.target, record.in_arguments, delivered)]
    elif record.action == "unmask":
        moves = [
            ("unmask", record.agent or "the vault", record.operator, record.in_result, delivered)
        ]
    elif record.kind == "model":
        seen_as = record.prompt if record.sent and record.prompt else "blocked"
        moves = [("argument", agent, tool, record.in_arguments, seen_as)]
    else:
        sent = "in_doubt" if record.kind == "intent" else "clear" if record.sent else "blocked"
        # A replay sends nothing to the tool, and nothing was blocked either.
        arguments = [*restored, *(s for s in record.in_arguments or () if s not in restored)]
        moves = [
            ("argument", agent, tool, None if record.replay_of else arguments, sent),
            ("result", tool, agent, record.in_result, delivered),
        ]
    for kind, source, target, findings, how in moves:
        for seen in findings or ():
            if seen.fingerprint == fingerprint:
                to_tool = kind == "argument" and record.kind != "model"
                hidden = seen.type == "secret" and not to_tool and how == "clear"
                yield Transfer(
                    record.time,
                    record.call_id,
                    record.task,
                    seen.type,
                    kind,
                    source,
                    target,
                    seen.field,
                    "masked" if hidden else how,
                    to_tool and seen in restored,
                    record.user,
                )
