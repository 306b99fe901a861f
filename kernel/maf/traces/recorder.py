"""Collects one run's events."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field

from maf import jsontext
from maf.contracts import Json, Listener
from maf.errors import StoreError
from maf.masking import Masker
from maf.traces.store import Row, TraceStore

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
        """Mask the values. The top-level keys are kept, even if one matches a personal value."""
        if not isinstance(masked := self.masker.value(data), dict):
            return {"withheld": True}
        return dict(zip(data, masked.values(), strict=True))

    def emit(self, event_type: str, data: dict[str, Json] | None = None, **fields: Json) -> None:
        """Record an event.

        `data` is masked here; `fields` must be masked already, or not sensitive.
        """
        payload = fields | self.masked(data) if data else fields
        tokens = fields.get("input_tokens", 0) + fields.get("output_tokens", 0)
        names = (self.trace_id, self.task_id, self.run_id, self.agent, event_type)
        self.rows.append(row := Row(*names, time.time(), tokens, jsontext.dumps(payload)))
        if self.listener:
            self.listener(row.event())

    async def flush(self) -> None:
        """Write the buffered events.

        A failure is only logged, because the gateway's audit log is the authoritative record.
        """
        if self.store and self.rows:
            rows, self.rows = self.rows, []
            try:
                await self.store.add(rows)
            except StoreError as error:
                _log.warning("Trace %s is incomplete. %s", self.trace_id, error)
