"""Collects one run's events."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from maf import jsontext
from maf.contracts import AgentEvent, Json
from maf.errors import StoreError
from maf.masking import Masker
from maf.traces.store import Row, TraceStore

Listener = Callable[[AgentEvent], object]

_log = logging.getLogger("maf")


@dataclass
class Recorder:
    store: TraceStore | None
    masker: Masker
    trace_id: str
    task_id: str
    run_id: str
    agent: str
    listener: Listener | None = None
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.task_id = self.masker.value(self.task_id)

    def masked(self, data: dict[str, Json]) -> dict[str, Json]:
        """Its own keys are the kernel's, and stay even if someone is called Data."""
        if not isinstance(masked := self.masker.value(data), dict):
            return {"withheld": True}
        return dict(zip(data, masked.values(), strict=True))

    def emit(self, event_type: str, data: dict[str, Json] | None = None, **facts: Json) -> None:
        """`data` is masked here. `facts` are the kernel's own words, or are masked already."""
        payload = facts | self.masked(data) if data else facts
        tokens = facts.get("input_tokens", 0) + facts.get("output_tokens", 0)
        names = (self.trace_id, self.task_id, self.run_id, self.agent, event_type)
        self.rows.append(row := Row(*names, time.time(), tokens, jsontext.dumps(payload)))
        if self.listener:
            self.listener(row.event())

    async def flush(self) -> None:
        """The gateway's audit is the record of what happened, so a lost trace stops nothing."""
        if self.store and self.rows:
            rows, self.rows = self.rows, []
            try:
                await self.store.add(rows)
            except StoreError as error:
                _log.warning("Trace %s is incomplete. %s", self.trace_id, error)
