"""Pages of records in brief, for people to read: without their arguments and results."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from maf_gateway.audit.history import Event
from maf_gateway.audit.reading import damaged
from maf_gateway.audit.record import term
from maf_gateway.stores.backend import Backend, Link

Ending = Literal["ok", "held", "denied", "failed", "started"]


class Summary(Event):
    door: str = ""
    operator: str | None = None
    task: str | None = None
    target: str | None = None
    rule: str | None = None
    alert: bool = False
    approval_id: str | None = None
    prerequisites: dict[str, str] = {}  # noqa: RUF012
    duration_ms: float | None = None
    result: msgspec.Raw = msgspec.Raw()

    @property
    def ending(self) -> Ending:
        if self.kind in ("intent", "stream"):
            return "started"
        if self.decision in ("hold", "deny"):
            return "held" if self.decision == "hold" else "denied"
        return "failed" if self.code else "ok"

    @property
    def actor(self) -> str:
        return self.operator or ("gateway" if self.door == "gateway" else self.agent or "")

    @property
    def title(self) -> str:
        if self.kind == "message":
            return f"message to {self.target or 'an agent'}"
        if self.action == "rollback" and self.result and not self.code:
            is_plan = msgspec.json.decode(self.result)["status"] == "planned"
            return "rollback preview" if is_plan else "rollback"
        return self.action.replace("_", " ") if self.action else self.tool or self.kind


class Summaries(NamedTuple):
    newest_first: list[Summary]
    older: int | None
    """The cursor of the next page, if there is one."""


_decode = msgspec.json.Decoder(Summary).decode


def brief(link: Link) -> Summary:
    try:
        return _decode(link.body)
    except ValueError:
        raise damaged(link) from None


async def latest(
    backend: Backend, facets: Mapping[str, str], limit: int, before: int | None = None
) -> Summaries:
    """Of `limit` records, the last of each call: its end stands for its intent."""
    terms = [term(facet, value) for facet, value in facets.items()]
    page = await backend.search(terms, before, limit + 1)
    calls: dict[str, Summary] = {}
    for _, link in page[:limit]:
        record = brief(link)
        calls.setdefault(record.call_id, record)
    return Summaries(list(calls.values()), page[limit - 1][0] if len(page) > limit else None)


async def cursor_at(backend: Backend, moment: datetime) -> int:
    """Found by halving, so time needs no index.

    Records stand in the order that their calls ended, and bear the time that they began, so
    calls that were running at that moment may fall on either side.
    """
    newest = await backend.search([], None, 1)
    low, high = 0, newest[0][0] if newest else 0
    while low < high:
        middle = (low + high + 1) // 2
        found = await backend.search([], middle + 1, 1)
        if found and brief(found[0][1]).time >= moment:
            high = found[0][0] - 1
        else:
            low = middle
    return low + 1
