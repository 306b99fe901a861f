"""Learns `trusted_arguments`: those whose every value came from a source that policy trusts.

Which fields of a result no outsider can write is not in the audit, so `trusted_fields` is never
learnt.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from maf_gateway import jsondata
from maf_gateway.audit.record import AuditRecord
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import REQUEST, TrustedField
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.schema import coercion
from maf_gateway.policy.tooling.learning.changes import Change, Settings, counted
from maf_gateway.policy.tooling.learning.draft import Draft
from maf_gateway.policy.tooling.learning.shapes import is_known
from maf_gateway.policy.tooling.simulation.traffic import admitted
from maf_gateway.policy.tooling.simulation.trust import is_blurred
from maf_gateway.state import trust
from maf_gateway.values.spellings import Whole

_FEWEST_TASKS = 5
_MOST_VALUES_OF_A_TASK = 200_000


@dataclass
class _Argument:
    calls: int = 0
    tasks: int = 0
    last_task: str = ""
    by_source: Counter[str] = field(default_factory=Counter)
    is_always_trusted: bool = True


class Sources:
    def __init__(self, db: sqlite3.Connection, policy: Policy) -> None:
        self._db, self._policy = db, policy
        db.execute("CREATE TABLE task_events (task, time, event, tool, body)")
        self._unknown: set[str] = set()

    def note_action(self, record: AuditRecord) -> None:
        if record.action == "close_task":
            self._add(record, admitted(record), "close", None)
        elif record.action == "open_task" and is_known(record, "arguments"):
            self._add(record, admitted(record), "request", record.arguments.get("request"))

    def note_result(self, tool: Tool, record: AuditRecord) -> None:
        is_whole = is_known(record, "arguments") and is_known(record, "result")
        has_succeeded = (record.tool_status or 0) // 100 == 2 and not record.code
        if tool.trusted_fields and is_whole and has_succeeded and not _is_stream(record.result):
            ended = record.time.timestamp() + (record.duration_ms or 0) / 1000
            self._add(record, ended, "result", [record.arguments, record.result])

    def note_call(self, tool: Tool, record: AuditRecord) -> None:
        if tool.effect == "read" or tool.name in self._unknown:
            return
        if is_known(record, "arguments"):
            body = [record.arguments, record.placeholders, not record.replay_of]
            self._add(record, admitted(record), "call", body)
        else:
            self._unknown.add(tool.name)

    def _add(self, record: AuditRecord, time: float, event: str, body: Json) -> None:
        if record.task or event == "call":
            owner = () if record.task_shared else (record.agent, record.user, record.user_key)
            task = jsondata.encode([record.task, *owner]).decode() if record.task else ""
            row = task, time, event, record.tool, jsondata.encode(body)
            self._db.execute("INSERT INTO task_events VALUES (?, ?, ?, ?, ?)", row)

    def changes(self, narrowed: Policy, draft: Draft, settings: Settings) -> Iterator[Change]:
        """`narrowed` has the learnt schemas, since a trusted argument needs a closed one."""
        tools = (tool for name, tool in narrowed.tools.items() if name not in self._unknown)
        seen = {tool.name: {path: _Argument() for path in _candidates(tool)} for tool in tools}
        rows = self._db.execute("SELECT * FROM task_events ORDER BY task, time")
        for task, events in groupby(rows, itemgetter(0)) if any(seen.values()) else ():
            self._replay(task, events, seen)
        for name, arguments in seen.items():
            found = {
                ".".join(path): argument
                for path, argument in arguments.items()
                if argument.is_always_trusted
                and argument.calls >= settings.min_calls
                and argument.tasks >= min(_FEWEST_TASKS, settings.min_calls)
            }
            if found:
                written = draft.entry("tools", name).get("trusted_arguments") or []
                if isinstance(written, dict):
                    value: Any = written | {path: {} for path in found}
                else:
                    value = [*coercion.listed(written), *found]
                evidence = [_evidence(path, argument) for path, argument in found.items()]
                yield Change("tools", name, {("trusted_arguments",): value}, evidence)

    def _replay(
        self, task: str, events: Iterable[Any], seen: dict[str, dict[tuple[str, ...], _Argument]]
    ) -> None:
        said, policy, last_said = dict[Whole, str](), self._policy, 0.0
        for _, time, event, name, encoded in events:
            if event == "close" or time - last_said > policy.task.ttl_s:
                said.clear()
            if event == "call":
                alive = {p: a for p, a in seen.get(name, {}).items() if a.is_always_trusted}
                for path, argument in alive.items():
                    _judge(argument, path, task, said, *jsondata.decode(encoded))
            elif event != "close" and len(said) < _MOST_VALUES_OF_A_TASK:
                body = jsondata.decode(encoded)
                if event == "request":
                    values, source = trust.named_in(body, policy.scanner), REQUEST
                else:
                    given = (policy.tools[name], body[0], body[1], policy.scanner, _is_plain)
                    values, source = trust.vouched_by(*given), name
                said.update((value, source) for value in values if value not in said)
                last_said = time if values else last_said


def _is_plain(field: TrustedField, _: Json) -> bool:
    """A condition may read what the audit has masked, so its field is no evidence."""
    return not (field.when or field.named_in_request)


def _judge(
    argument: _Argument,
    path: tuple[str, ...],
    task: str,
    said: dict[Whole, str],
    arguments: Json,
    unrevealed: list[str] | None,
    is_new: bool,
) -> None:
    given = (value for _, value, _ in trust.values_at(arguments, path))
    spellings = (trust.spellings_of(".".join(path), value) for value in given)
    values = [next((one for one in each if one in said), each[0]) for each in spellings]
    # A placeholder may stand for two spellings, or may have been sent as it is.
    if not all(
        v in said and not is_blurred(v.text) and v.text not in (unrevealed or ()) for v in values
    ):
        argument.is_always_trusted = False
    elif values and is_new:
        argument.calls += 1
        argument.tasks += argument.last_task != task
        argument.last_task = task
        argument.by_source.update({said[value] for value in values})


def _candidates(tool: Tool) -> Iterator[tuple[str, ...]]:
    if tool.effect != "read" and tool.input_schema:
        taken = {argument.path for argument in tool.trusted_arguments} - {()}
        for path in _free_values(tool.input_schema.document, ()):
            if path[0] not in tool.fill and not any(path[: len(at)] == at for at in taken):
                yield path


def _free_values(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The paths, through closed objects alone, of what is neither a choice nor a flag."""
    if not isinstance(schema, dict) or schema.keys() & {"enum", "const", "patternProperties"}:
        return
    types = set(coercion.listed(schema.get("type"))) - {"null"}
    if types == {"array"} and "prefixItems" not in schema:
        yield from _free_values(schema.get("items", {}), path)
    elif types == {"object"} and schema.get("additionalProperties") is False:
        for name, inner in schema.get("properties", {}).items():
            if name and "." not in name and "[]" not in name:
                yield from _free_values(inner, (*path, name))
    elif path and not types & {"array", "boolean", "object"}:
        yield path


def _is_stream(result: Json) -> bool:
    events = result if isinstance(result, list) else []
    return bool(events) and all(isinstance(event, dict) and "data" in event for event in events)


def _evidence(path: str, argument: _Argument) -> str:
    sources = (
        f"{'the request' if source == REQUEST else source} ({count:,})"
        for source, count in argument.by_source.most_common()
    )
    return (
        f"{path} came from {' or '.join(sources)} in all {counted(argument.calls, 'call')}, "
        f"in {counted(argument.tasks, 'task')}."
    )
