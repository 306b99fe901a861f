"""Reads the audit once, and keeps what its admitted calls show.

Memory grows with the policy, and not with the audit. What needs sorting or joining goes to a
temporary database.
"""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import msgspec
from cachetools import LRUCache

from maf_gateway import jsondata
from maf_gateway.audit.record import AuditRecord
from maf_gateway.call import INNER_APIS, Kind
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.tooling.learning.labels import Results
from maf_gateway.policy.tooling.learning.rates import Rates
from maf_gateway.policy.tooling.learning.shapes import Arguments
from maf_gateway.policy.tooling.learning.sources import Sources

_BY_THE_GATEWAY = {api for kind, api in INNER_APIS.items() if kind is not Kind.STEP}
_MOST_CALLS_IN_FLIGHT = 100_000


class Usage:
    def __init__(self, policy: Policy, since: datetime | None) -> None:
        self._policy, self._since = policy, since
        self._tools = policy.tools_and_models
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE held (approval, tool, body, PRIMARY KEY (approval, tool));"
            "CREATE TABLE decided (approval, action, person, UNIQUE (approval, action, person))"
        )
        # A step's or a snapshot's record comes before that of the call that it is part of.
        self._begun = LRUCache[str, bool](_MOST_CALLS_IN_FLIGHT)
        self._waiting = LRUCache[str, str](_MOST_CALLS_IN_FLIGHT)
        self.records = self.calls = 0
        self.by_agent = defaultdict[str, Counter[str]](Counter)
        """The calls of each tool and model. A hand-off counts under the empty name."""
        self.arguments = {name: Arguments(tool) for name, tool in policy.tools.items()}
        self.results = defaultdict[str, Results](Results)
        self.rates, self.sources = Rates(self._db), Sources(self._db, policy)

    async def read(self, records: AsyncIterable[AuditRecord]) -> None:
        async for record in records:
            self.records += 1
            if record.kind == "action":
                self._note_action(record)
            elif record.agent in self._policy.agents:
                self._note_call(record)
        for record in self._approved_and_never_made():
            self._learn(record, self._tools[record.tool or ""], has_run=False)

    def close(self) -> None:
        self._db.close()

    def _note_action(self, record: AuditRecord) -> None:
        if record.decision == "deny":
            return
        if record.action in ("approve", "reject", "withdraw"):
            self._decide(record.approval_id, record.action, record.operator)
        self.sources.note_action(record)

    def _note_call(self, record: AuditRecord) -> None:
        tool, agent = self._tools.get(record.tool or ""), record.agent or ""
        counts = not self._since or record.time >= self._since
        if record.kind in ("intent", "stream"):
            # After a crash, this is the only record of a call that ran.
            if tool and counts and record.door not in _BY_THE_GATEWAY:
                self.by_agent[agent][tool.name] += 0
            return
        # A call whose result was denied, or a skill that stopped midway, has still used its
        # quotas, and may have satisfied a prerequisite.
        has_run = self._begun.pop(record.call_id, False) or record.sent
        approval = self._waiting.pop(record.call_id, None) or record.approval_id
        if record.parent and has_run:
            self._begun[record.parent] = True
        if record.parent and approval and record.decision == "hold":
            self._waiting[record.parent] = approval
        is_admitted = has_run or record.decision == "allow"
        if record.door in _BY_THE_GATEWAY:
            if tool and counts and has_run and record.door == INNER_APIS[Kind.LOOKUP]:
                self.rates.note(record)
            return
        if tool and record.decision == "allow":
            self.sources.note_result(tool, record)
        if not counts:
            return
        if record.kind == "message" and is_admitted:
            self.by_agent[agent][""] += 1
        elif tool and is_admitted:
            if record.approvers:
                self._decide(approval, "run", tool.name)
            self._learn(record, tool, has_run=has_run or not record.replay_of)
        elif tool and approval and record.decision == "hold":
            row = approval, tool.name, jsondata.encode(record)
            self._db.execute("INSERT OR IGNORE INTO held VALUES (?, ?, ?)", row)

    def _learn(self, record: AuditRecord, tool: Tool, *, has_run: bool) -> None:
        # A repeat is no further evidence, though the policy must go on allowing it.
        weight = int(not record.replay_of)
        self.calls += weight
        self.by_agent[record.agent or ""][tool.name] += weight
        if has_run:
            self.rates.note(record)
        if not tool.is_model:
            self.arguments[tool.name].note(record, weight)
            self.sources.note_call(tool, record)
            if has_run and tool.pii != "off":
                self.results[tool.name].note(record)

    def _decide(self, approval: str | None, action: str, by: str | None) -> None:
        self._db.execute("INSERT OR IGNORE INTO decided VALUES (?, ?, ?)", (approval, action, by))

    def _approved_and_never_made(self) -> Iterator[AuditRecord]:
        """A held step is listed together with its skill."""
        held = self._db.execute("SELECT approval, tool, body FROM held ORDER BY approval")
        for approval, group in groupby(held, itemgetter(0)):
            rows = list(group)
            decided = self._db.execute("SELECT action FROM decided WHERE approval = ?", [approval])
            actions = Counter(action for (action,) in decided)
            needed = max(self._tools[tool].spec.approvals_required for _, tool, _ in rows)
            if actions.keys() == {"approve"} and actions["approve"] >= needed:
                yield from (msgspec.convert(jsondata.decode(row[2]), AuditRecord) for row in rows)
