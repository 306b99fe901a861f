"""Finds the audit records that hold a value, and replaces each with its signed outline.

Every record is read, since the index knows only the values that detection found.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from maf_gateway import jsondata
from maf_gateway.admin.erasure.matching import ERASED, Matcher
from maf_gateway.admin.erasure.report import CallIds, Report
from maf_gateway.audit.reading import PAGE
from maf_gateway.audit.record import AuditRecord, Erasure
from maf_gateway.audit.verify import Broken, require_authentic
from maf_gateway.jsondata import Json
from maf_gateway.keys import Unreadable
from maf_gateway.policy.model import Policy
from maf_gateway.principal import owner_of, scope_of_day
from maf_gateway.state.tasks import task_key
from maf_gateway.state.users import Users
from maf_gateway.stores import Stores
from maf_gateway.stores.backend import Link
from maf_gateway.stores.chain import ORIGIN, STARTS, Bookmarks, Position, erased_link

# Who did what and when, and how it ended. A field that is not listed here is searched and removed.
_OUTLINE = frozenset(
    (
        *("version", "kind", "call_id", "time", "policy_version", "door", "agent", "level"),
        *("user", "user_key", "operator", "action", "task", "task_shared", "tool", "target"),
        *("decision", "code", "rule", "alert", "matched", "shadow", "prerequisites", "replay_of"),
        *("sent", "tool_status", "delivered", "parent", "concerns", "undoes", "approval_id"),
        *("approvers", "prompt", "endpoint", "tokens", "usage", "cost", "local", "count"),
        *("held_by", "writes", "admitted_ms", "duration_ms", "erased_by", "erased", "erasure_mac"),
    )
)
_NOT_TEXT = ("trace_id", "key_fingerprint", "impact", "lineage_partial", "encoding")
_FINDINGS = ("in_arguments", "in_result", "restored")


class _Hit(NamedTuple):
    before: Position
    link: Link
    outline: AuditRecord


@dataclass
class RecordEraser:
    stores: Stores
    users: Users
    policy: Policy
    matcher: Matcher
    report: Report
    calls: CallIds
    """Gets the calls that hold the value, and those erased before, whose erasure may have died."""
    erasure: Erasure | None
    """None for a plan."""

    async def run(self) -> None:
        for chain in await self.stores.ledger.backend.chains():
            await self._chain(chain)

    async def _chain(self, chain: str) -> None:
        backend, at = self.stores.ledger.backend, await self._start(chain)
        if self.erasure:
            await backend.prune(chain, at.seq)  # Retention may have died before it deleted these.
        while page := await backend.links(chain, at.seq, PAGE):
            if page[0].seq > at.seq + 1 and (start := await self._start(chain)).seq > at.seq:
                at = start  # Retention has overtaken the walk.
                continue
            hits, calls = await asyncio.to_thread(self._search, at, page)
            self.calls.add(calls)
            if hits and self.erasure:
                pairs = [(hit.link, self._erased(hit)) for hit in hits]
                self.report.found.records += (count := await backend.rewrite(pairs))
                if count < len(hits):
                    continue  # Another erasure, or retention, came between.
            else:
                self.report.found.records += len(hits)
            for _, _, record in hits:
                name = record.action or record.tool or record.kind
                self.report.tools[name] = self.report.tools.get(name, 0) + 1
            at = Position(page[-1].seq, page[-1].mac)
            if len(page) < PAGE:
                return  # Else a busy chain would have no end.

    async def _start(self, chain: str) -> Position:
        bookmarks = Bookmarks(self.stores.ledger.backend, self.stores.keyring)
        try:
            return await bookmarks.position(STARTS + chain) or ORIGIN
        except Unreadable:
            return ORIGIN

    def _erased(self, hit: _Hit) -> Link:
        hit.outline.erased_by = self.erasure
        return erased_link(self.stores.keyring, hit.before, hit.link, *hit.outline.stored())

    def _search(self, before: Position, page: list[Link]) -> tuple[list[_Hit], list[str]]:
        hits, calls = [], []
        for link in page:
            try:
                fields = jsondata.decode(link.body)
                record = msgspec.convert(fields, AuditRecord)
                holds = self._holds(record, fields, link.body)
                if holds or record.erased_by:
                    calls.append(record.call_id)
                if holds:
                    # Signing the outline of a forged record would make it verify.
                    require_authentic(self.stores.keyring, before, link)
                    hits.append(_Hit(before, link, self._outline(record, fields)))
            except (Broken, RecursionError, ValueError):
                self.report.unverified += 1
            before = Position(link.seq, link.mac)
        return hits, calls

    def _holds(self, record: AuditRecord, fields: dict[str, Json], body: bytes) -> bool:
        matcher = self.matcher
        findings = [one for name in _FINDINGS for one in getattr(record, name) or ()]
        if matcher.is_among(findings) or matcher.is_user(record.user):
            return True
        unsearched = (*_NOT_TEXT, *_FINDINGS, *_kept_too(record))
        contents = [v for k, v in fields.items() if k not in _OUTLINE and k not in unsearched]
        contents += self._unknown_names(record).values()
        if matcher.is_task(record.task) or matcher.is_in(contents):
            return True
        if b"<" not in body:
            return False
        if scope := self._scope(record):
            return matcher.has_placeholder(body, scope)
        self.report.undecided += record.lineage_partial
        return False

    def _scope(self, record: AuditRecord) -> str | None:
        """That of its placeholders. None if the audit does not have its task's id."""
        if record.endpoint == "embeddings":
            return f"embeddings/{record.tool}"
        user_key = record.user_key or (record.user and self.users.key_of(record.user))
        owner = owner_of(record.agent or "", user_key)
        if record.task is None:
            return scope_of_day(owner, record.time)
        if record.task.startswith("<"):
            return None
        return task_key(
            self.stores.fingerprints, record.task, None if record.task_shared else owner
        )

    def _outline(self, record: AuditRecord, fields: dict[str, Json]) -> AuditRecord:
        kept = {k: v for k, v in fields.items() if k in _OUTLINE or k in _kept_too(record)}
        if record.reason and not (record.checks or self.matcher.is_in(record.reason)):
            kept["reason"] = record.reason
        if record.hosts:
            kept["hosts"] = [ERASED]  # A rollback must know that the tool reached some.
        if self.matcher.is_user(record.user):
            kept["user"] = ERASED
            kept.pop("user_key", None)
        if self.matcher.is_task(record.task):
            kept["task"] = ERASED
        kept |= {k: ERASED for k, v in self._unknown_names(record).items() if self.matcher.is_in(v)}
        changed = [name for name, value in fields.items() if kept.get(name, ()) != value]
        kept["erased"] = sorted({*changed, *(record.erased or ())})
        return msgspec.convert(kept, AuditRecord)

    def _unknown_names(self, record: AuditRecord) -> dict[str, str]:
        """A refused call may name nothing in the policy, and the name is then the caller's text."""
        names = {"tool": record.tool, "target": record.target} if record.code else {}
        known = (self.policy.tools, self.policy.model_tools, self.policy.agents, (ERASED,))
        return {k: v for k, v in names.items() if v and not any(v in some for some in known)}


def _kept_too(record: AuditRecord) -> tuple[str, ...]:
    """What an erasure reported is counts alone, and no later one may hide it."""
    return ("result",) if record.action == "erase" else ()
