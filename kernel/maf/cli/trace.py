"""`maf trace` and `maf replay`."""

from __future__ import annotations

import asyncio
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from ruamel.yaml import YAML
from typer import Argument, Option

from maf import jsontext
from maf.agent.runtime import Runtime
from maf.cli.options import AgentsFile, AsJson, TraceStore, echo
from maf.contracts import Json
from maf.errors import SessionError
from maf.masking import Masker
from maf.testing import replayer
from maf.testing.regression import case_from
from maf.traces.files import as_line, read_trace
from maf.traces.store import RETENTION_S, Row, Total
from maf.traces.timeline import timeline, tokens_by
from maf.workflows.agents_file import load_agents, look_up
from maf_pii import PLACEHOLDER

_LISTED = 20


def trace(
    trace_id: Annotated[str | None, Argument(help="Without it: list the recent ones.")] = None,
    trace_store: TraceStore = None,
    hours: Annotated[float, Option(min=0, help="How far back the list goes.")] = 24,
    json: AsJson = False,
    task: Annotated[str | None, Option(help="List this task's traces.")] = None,
    agent: Annotated[str | None, Option(help="List this agent's traces.")] = None,
    case: Annotated[bool, Option("--case", help="Print it as a case for `maf eval`.")] = False,
) -> None:
    """Show a trace as a timeline, with its tokens by agent and task."""
    if trace_id is None:
        # A task is looked for among all that are kept.
        hours = max(hours, RETENTION_S / 3600) if task else hours
        since = time.time() - hours * 3600
        return _list(asyncio.run(_totals(trace_store, since, task, agent)), hours)
    rows = asyncio.run(_rows(trace_store, trace_id))
    if case:
        return _print_case(case_from(rows))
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
    names = dict.fromkeys(
        row.agent for row in rows if row.type == "scheduler.start" and "/" not in row.agent
    )
    if not names:
        raise SessionError("The trace holds no run.")
    for name in names:
        if divergence := asyncio.run(replayer.replay(look_up(known, name), rows)):
            echo(f"{name}: {divergence}")
            raise typer.Exit(1)
    echo(f"No divergence in the runs of {', '.join(names)}.")
    ends = {row.run_id: row.event().payload for row in rows if row.type == "scheduler.end"}
    if codes := [end["code"] for end in ends.values() if end.get("code")]:
        echo(f"It still fails with {codes[-1]}. To test for a fix, use: maf trace ID --case")


async def _rows(store: str | None, trace_id: str) -> list[Row]:
    async with Runtime(trace_store=store) as resources:
        if rows := await resources.traces.of_trace(trace_id.strip().lower()):
            return rows
    raise SessionError("There is no such trace. `maf trace` lists them.")


async def _totals(
    store: str | None, since: float, task: str | None, agent: str | None
) -> list[Total]:
    async with Runtime(trace_store=store) as resources:
        # A trace has a task's id masked, if that is personal.
        ids = (task, Masker(resources.keys).value(task)) if task else ()
        return [
            total
            for total in await resources.traces.totals(since)
            if not ids or total.task_id in ids
            if not agent or total.agent.partition("/")[0].casefold() == agent.casefold()
        ]


def _print_case(case: Json) -> None:
    if PLACEHOLDER.search(jsontext.dumps(case)):
        print("The input is masked. Put test values in place of its placeholders.", file=sys.stderr)
    yaml = YAML(pure=True)
    yaml.explicit_start = True
    yaml.dump({"cases": [case]}, sys.stdout.buffer)


def _list(totals: list[Total], hours: float) -> None:
    for total in totals[-_LISTED:]:
        began = datetime.fromtimestamp(total.time).astimezone().isoformat(timespec="seconds")
        echo(f"{total.trace_id}  {began}  {total.agent}  {total.tokens} tokens")
    for line in (
        tokens_by(totals) if totals else [f"There is no trace in the last {hours:g} hours."]
    ):
        echo(line)
