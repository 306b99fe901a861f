"""`maf trace` and `maf replay`."""

from __future__ import annotations

import asyncio
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from maf.agent.runtime import Runtime
from maf.cli.options import AgentsFile, AsJson, TraceStore, echo
from maf.errors import SessionError
from maf.testing import replayer
from maf.traces.files import as_line, read_trace
from maf.traces.store import Row, Total
from maf.traces.timeline import timeline, tokens_by
from maf.workflows.agents_file import load_agents, look_up

_LISTED = 20


def trace(
    trace_id: Annotated[str | None, Argument(help="Without it: list the recent ones.")] = None,
    trace_store: TraceStore = None,
    hours: Annotated[float, Option(min=0, help="How far back the list goes.")] = 24,
    json: AsJson = False,
) -> None:
    """Show a trace as a timeline, with its tokens by agent and task."""
    if trace_id is None:
        return _list(asyncio.run(_totals(trace_store, time.time() - hours * 3600)), hours)
    rows = asyncio.run(_rows(trace_store, trace_id))
    if json:
        sys.stdout.buffer.write("".join(f"{as_line(row)}\n" for row in rows).encode())
    for line in () if json else timeline(rows):
        echo(line)
    return None


def replay(
    trace: Annotated[str, Argument(help="A trace's id, or a file from `maf trace ID --json`.")],
    agents: AgentsFile = None,
    trace_store: TraceStore = None,
) -> None:
    """Rerun a trace with no model and no side effects. Exits 1 at the first divergence."""
    rows = read_trace(trace) if Path(trace).is_file() else asyncio.run(_rows(trace_store, trace))
    known = load_agents(agents)
    names = dict.fromkeys(row.agent for row in rows if row.type == "scheduler.start")
    if not names:
        raise SessionError("The trace holds no run.")
    for name in names:
        if divergence := asyncio.run(replayer.replay(look_up(known, name), rows)):
            echo(f"{name}: {divergence}")
            raise typer.Exit(1)
    echo(f"No divergence in the runs of {', '.join(names)}.")


async def _rows(store: str | None, trace_id: str) -> list[Row]:
    async with Runtime(trace_store=store) as resources:
        if rows := await resources.traces.of_trace(trace_id.strip().lower()):
            return rows
    raise SessionError("There is no such trace. `maf trace` lists them.")


async def _totals(store: str | None, since: float) -> list[Total]:
    async with Runtime(trace_store=store) as resources:
        return await resources.traces.totals(since)


def _list(totals: list[Total], hours: float) -> None:
    for total in totals[-_LISTED:]:
        began = datetime.fromtimestamp(total.time).astimezone().isoformat(timespec="seconds")
        echo(f"{total.trace_id}  {began}  {total.agent}  {total.tokens} tokens")
    for line in (
        tokens_by(totals) if totals else [f"There is no trace in the last {hours:g} hours."]
    ):
        echo(line)
