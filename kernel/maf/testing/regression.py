"""Makes an evaluation case of a trace, which fails for as long as the run does not complete."""

from __future__ import annotations

from collections.abc import Sequence

from maf.contracts import Json
from maf.errors import SessionError
from maf.traces.store import Row


def case_from(rows: Sequence[Row]) -> dict[str, Json]:
    ends = [row for row in rows if row.type == "task.end"]
    if (
        row := next((r for r in (*ends, *rows) if r.type in ("task.end", "scheduler.start")), None)
    ) is None:
        raise SessionError("The trace holds no run.")
    payload = row.event().payload
    if "withheld" in payload or not (ends or payload["message"]):
        raise SessionError("This trace does not have what the user asked.")
    codes = [r.event().payload.get("code") for r in rows if r.type in ("task.end", "scheduler.end")]
    failure = next(filter(None, reversed(codes)), None)
    name = f"trace {row.trace_id[:8]}" + (f" failed with {failure}" if failure else "")
    if ends:
        asked = {
            "workflow": row.agent,
            "task_type": payload["task_type"],
            "input": payload["payload"],
        }
    else:
        asked = {"agent": row.agent, "input": payload["message"]}
    return {"name": name, **asked, "status": "completed"}
