"""Audit records in the order in which their calls ended, from a ledger or an export of one."""

from __future__ import annotations

import heapq
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit import reading
from maf_gateway.audit.record import FORMAT_VERSION, AuditRecord
from maf_gateway.errors import SetupError
from maf_gateway.stores.backend import Backend


def ended(record: AuditRecord) -> float:
    return record.time.timestamp() + (record.duration_ms or 0) / 1000


async def from_ledger(backend: Backend) -> AsyncIterator[AuditRecord]:
    heads: list[tuple[float, str, AuditRecord]] = []
    chains = {chain: reading.links_after(backend, chain, 0) for chain in await backend.chains()}

    async def advance(chain: str) -> None:
        if link := await anext(chains[chain], None):
            record = _record(link.body, f"record {link.seq} of chain {chain}")
            heapq.heappush(heads, (ended(record), chain, record))

    for chain in chains:
        await advance(chain)
    while heads:
        _, chain, record = heapq.heappop(heads)
        yield record
        await advance(chain)


async def from_export(path: Path) -> AsyncIterator[AuditRecord]:
    """The file is read twice, so that memory holds its order and not its records."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            order, number, start = [], 0, file.tell()
            while line := file.readline():
                number += 1
                if line.strip():
                    order.append((ended(_record(line, f"{path}:{number}")), start))
                start = file.tell()
            for _, start in sorted(order):
                file.seek(start)
                yield _record(file.readline(), str(path))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror or 'give a plain file'}.") from None
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def _record(text: str | bytes, place: str) -> AuditRecord:
    try:
        record = msgspec.convert(jsondata.decode(text), AuditRecord)
    except (RecursionError, ValueError) as error:
        raise SetupError(
            f"{place}: not an audit record, as 'audit export' writes: {error}"
        ) from None
    if record.version > FORMAT_VERSION:
        raise SetupError(f"{place}: a newer gateway wrote this record; upgrade to read it.")
    return record
