"""Where a value first appeared in a task, as the audit tells it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit.reading import links_with
from maf_gateway.audit.record import Kind, PiiFinding, term
from maf_gateway.stores.backend import Backend

MAX_RECORDS = 500


class Origin(msgspec.Struct, frozen=True):
    argument: str
    first_seen: str
    call_id: str | None = None


class Sought(NamedTuple):
    argument: str
    text: str
    fingerprints: Collection[str]
    """A personal value stands in a record as one of these. Any other stands there as text."""


class _Record(msgspec.Struct):
    kind: Kind
    call_id: str
    agent: str | None = None
    user: str | None = None
    action: str | None = None
    task_shared: bool = False
    tool: str | None = None
    code: str | None = None
    arguments: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    in_arguments: list[PiiFinding] = []
    in_result: list[PiiFinding] = []


_decode = msgspec.json.Decoder(_Record).decode


def unseen(argument: str) -> Origin:
    return Origin(argument, "no request, result or message that is on record for this task")


async def find_origins(
    backend: Backend, task: str, owner: str | None, user: str | None, sought: Sequence[Sought]
) -> list[Origin]:
    """Within the task's last MAX_RECORDS records. A shared task has no `owner`."""
    origins = [unseen(value.argument) for value in sought]
    texts = [jsondata.encode(value.text).lower()[1:-1] for value in sought]
    terms = [term("task", task), *([term("agent", owner)] if owner else [])]
    records = 0
    async for link in links_with(backend, terms):
        if (records := records + 1) > MAX_RECORDS:
            break
        record = _decode(link.body)
        is_own = (record.task_shared, record.user) == (owner is None, user)
        if not is_own or (heard := _heard(record)) is None:
            continue
        where, masked, findings = heard
        fields = {seen.fingerprint: seen.field for seen in reversed(findings)}
        body = bytes(masked).lower()
        for index, value in enumerate(sought):
            field = next((fields[name] for name in value.fingerprints if name in fields), None)
            if field is not None or texts[index] in body:
                place = f"{where}, at {field}" if field else where
                origins[index] = Origin(value.argument, place, record.call_id)
    return origins


def _heard(record: _Record) -> tuple[str, msgspec.Raw, list[PiiFinding]] | None:
    """What a record brought into the task."""
    if record.kind == "message":
        return f"a message from {record.agent}", record.arguments, record.in_arguments
    if record.action == "open_task":
        return "the user's request", record.arguments, record.in_arguments
    if record.kind == "model":
        return f"a reply of {record.tool}", record.result, record.in_result
    if record.kind in ("call", "stream"):
        return f"the result of {record.tool}", record.result, record.in_result
    return None
