"""Audit records from a ledger or an export of one, in the order in which calls were admitted."""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from pathlib import Path

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit import reading
from maf_gateway.audit.record import FORMAT_VERSION, AuditRecord
from maf_gateway.call import APPROVED_RUN_API
from maf_gateway.errors import Code, SetupError
from maf_gateway.stores.backend import Backend


def admitted(record: AuditRecord) -> float:
    return record.time.timestamp() + (record.admitted_ms or 0) / 1000


def tool_failed(record: AuditRecord) -> bool:
    return record.code is not None and Code[record.code].decision == "allow"


async def noting_grants(
    records: AsyncIterable[AuditRecord], used: set[tuple[str, str]]
) -> AsyncIterator[AuditRecord]:
    """Adds to `used` each agent and tool whose call shows that it was granted."""
    async for record in records:
        was_admitted = record.kind == "call" and record.decision in ("allow", "hold")
        if was_admitted and record.agent and record.tool:
            used.add((record.agent, record.tool))
        yield record


class Traffic:
    """Kept in a temporary database, so that memory does not grow with the audit."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE records (admitted, parent, approved, body);"
            "CREATE INDEX by_parent ON records (parent, admitted);"
            "CREATE INDEX by_approval ON records (approved) WHERE approved IS NOT NULL"
        )
        self.failing: set[str | None] = set()
        """The tools and models that have failed at least once."""
        self.run_by_gateway: set[str | None] = set()
        """The approvals whose call the gateway made itself."""

    async def load(self, records: AsyncIterable[AuditRecord]) -> None:
        async for record in records:
            if record.kind not in ("intent", "stream"):
                ran = record.kind == "call" and record.approvers and record.tool_status
                row = admitted(record), record.parent, record.approval_id if ran else None
                body = jsondata.encode(record)
                self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (*row, body))
                if tool_failed(record):
                    self.failing.add(record.tool)
                if record.door == APPROVED_RUN_API:
                    self.run_by_gateway.add(record.approval_id)

    def within(self, call_id: str | None) -> Iterator[AuditRecord]:
        """A call's steps and snapshot. With None, the records that are part of no other."""
        return self._select("parent IS ? ORDER BY admitted", call_id)

    def nested(self, record: AuditRecord) -> Iterator[AuditRecord]:
        """A call's inner records at any depth, and then its own."""
        for inner in self.within(record.call_id):
            yield from self.nested(inner)
        yield record

    def approved_run(self, approval_id: str) -> AuditRecord | None:
        return next(self._select("approved = ?", approval_id), None)

    def close(self) -> None:
        self._db.close()

    def _select(self, where: str, value: str | None) -> Iterator[AuditRecord]:
        rows = self._db.execute(f"SELECT body FROM records WHERE {where}", [value])
        return (_record(body, "the audit") for (body,) in rows)


async def from_ledger(backend: Backend) -> AsyncIterator[AuditRecord]:
    for chain in await backend.chains():
        async for link in reading.links_after(backend, chain, 0):
            yield _record(link.body, f"record {link.seq} of chain {chain}")


async def from_export(path: Path) -> AsyncIterator[AuditRecord]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _record(line, f"{path}:{number}")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def _record(text: str | bytes, place: str) -> AuditRecord:
    try:
        record = msgspec.convert(jsondata.decode(text), AuditRecord)
    except (RecursionError, ValueError) as error:
        message = f"{place}: not an audit record, as 'audit export' writes: {error}"
        raise SetupError(message) from None
    if record.version > FORMAT_VERSION or record.code not in (None, *Code.__members__):
        raise SetupError(f"{place}: a newer gateway wrote this record; upgrade to read it.")
    return record
