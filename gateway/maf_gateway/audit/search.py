"""Finds calls in the audit, a page at a time, each once.

Records stand in the order in which they were written, and bear the time at which their call began.
"""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from maf_gateway.audit.activity import Summary, brief
from maf_gateway.audit.record import TICK_S, running_term, term
from maf_gateway.stores.backend import Backend, Link

MAX_READ = 20_000
"""A page that has read this many records ends early, and links to the rest."""

_LARGEST_BATCH = 2000
_PROBED = 8
# Between the end of a call and its record, as another replica's clock tells it.
_SLACK_S = 5


@dataclass(frozen=True)
class Query:
    facets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each facet, the values that it may have."""
    any_of: Sequence[tuple[str, str]] = ()
    """A record has at least one of these, if there are any."""
    keeps: Callable[[Summary], bool] | None = None
    since: datetime | None = None
    until: datetime | None = None

    def matches(self, call: Summary) -> bool:
        is_early, is_late = (
            self.since and call.time < self.since,
            self.until and call.time >= self.until,
        )
        return not (is_early or is_late) and (self.keeps is None or self.keeps(call))


class Found(NamedTuple):
    newest_first: list[Summary]
    older: int | None
    """The cursor of the next page, if there is one."""


class _Search(NamedTuple):
    terms: list[str]
    before: int | None = None


async def find(backend: Backend, query: Query, limit: int, before: int | None = None) -> Found:
    searches = await _searches(backend, query)
    floor = query.since.timestamp() - _SLACK_S if query.since else -math.inf
    calls: list[Summary] = []
    seen, read, size, last = set[str](), 0, limit + 1, 0
    while searches and read < MAX_READ:
        rows, searches = await _newest(backend, searches, before, size)
        for number, link in rows:
            call, read, before = brief(link), read + 1, number
            if call.is_final and call.ended_at < floor:
                return Found(calls, None)
            if call.call_id not in seen and query.matches(call):
                if not (
                    call.is_final or "kind" in query.facets or await _is_last(backend, call, number)
                ):
                    continue
                if len(calls) == limit:
                    return Found(calls, last)
                calls.append(call)
                last = number
            seen.add(call.call_id)
        size = min(size * 4, _LARGEST_BATCH) if len(calls) < limit else size
    return Found(calls, before if searches else None)


async def _searches(backend: Backend, query: Query) -> list[_Search]:
    choices = [await _recorded(backend, name, values) for name, values in query.facets.items()]
    if query.any_of:
        choices.append([term(*pair) for pair in query.any_of])
    combinations = [list(dict.fromkeys(terms)) for terms in itertools.product(*choices)]
    if query.until is None:
        return [_Search(terms) for terms in combinations]
    # A call that began in time has ended by the next tick, or else has that tick's term.
    tick = math.ceil(query.until.timestamp() / TICK_S)
    ceiling = await _first_after(backend, tick * TICK_S + _SLACK_S)
    return [
        search
        for terms in combinations
        for search in (_Search(terms, ceiling), _Search([*terms, running_term(tick)]))
    ]


async def _recorded(backend: Backend, facet: str, values: Sequence[str]) -> list[str]:
    """Leaving out the spellings that no record has keeps the combinations few."""
    terms = [term(facet, value) for value in dict.fromkeys(values)]
    return [one for one in terms if len(terms) == 1 or await backend.search([one], None, 1)]


async def _newest(
    backend: Backend, searches: Sequence[_Search], before: int | None, size: int
) -> tuple[list[tuple[int, Link]], list[_Search]]:
    """The newest records of all the searches, with no gap, and the searches that have more."""
    pages = await asyncio.gather(
        *(
            backend.search(terms, min(filter(None, (own, before)), default=None), size)
            for terms, own in searches
        )
    )
    horizon = max((page[-1][0] for page in pages if len(page) == size), default=0)
    rows = {number: link for page in pages for number, link in page if number >= horizon}
    left = [
        search
        for search, page in zip(searches, pages, strict=True)
        if page and (len(page) == size or page[-1][0] < horizon)
    ]
    return sorted(rows.items(), reverse=True), left


async def _is_last(backend: Backend, call: Summary, number: int) -> bool:
    """A call is listed where its newest record stands, which may be on another page."""
    newest = await backend.search([term("call_id", call.call_id)], None, 1)
    return not newest or newest[0][0] == number


async def _first_after(backend: Backend, moment: float) -> int:
    """A number from which on all records were written after `moment`. It is found by halving."""
    newest = await backend.search([], None, 1)
    low, high = 1, newest[0][0] + 1 if newest else 1
    while low < high:
        middle = (low + high) // 2
        found = await backend.search([], middle + 1, _PROBED)
        if any(brief(link).ended_at > moment for _, link in found):
            high = middle
        else:
            low = middle + 1
    return low
