"""How calls have ended over time, as the bars of a chart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from maf_gateway.audit.activity import Summary

BARS = 36

_SPANS = {
    "5 seconds": 5,
    "30 seconds": 30,
    "2 minutes": 120,
    "10 minutes": 600,
    "1 hour": 3600,
    "6 hours": 6 * 3600,
    "1 day": 86400,
    "1 week": 7 * 86400,
    "13 weeks": 91 * 86400,
}


class Bar(NamedTuple):
    start: datetime
    endings: Counter[str]


class Chart(NamedTuple):
    bars: list[Bar]
    span: str
    """What one bar covers."""
    tallest: int
    totals: Counter[str]


def chart(calls: Sequence[Summary]) -> Chart | None:
    """It ends with the last call, and takes the shortest span that reaches back to the first."""
    if not (times := [call.time.timestamp() for call in calls]):
        return None
    reach = max(times) - min(times)
    span = next((name for name, s in _SPANS.items() if s * (BARS - 1) >= reach), "13 weeks")
    seconds = _SPANS[span]
    first = int(max(times) // seconds) - BARS + 1
    bars = [Bar(datetime.fromtimestamp((first + n) * seconds, UTC), Counter()) for n in range(BARS)]
    for call, time in zip(calls, times, strict=True):
        bars[max(int(time // seconds) - first, 0)].endings[call.ending] += 1
    return of_bars(bars, span)


def of_bars(bars: list[Bar], span: str) -> Chart:
    totals = sum((bar.endings for bar in bars), Counter[str]())
    return Chart(bars, span, max(bar.endings.total() for bar in bars), totals)
