"""`learn`: a policy, narrowed to the recorded traffic."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from maf_gateway.audit import reading
from maf_gateway.audit.record import AuditRecord
from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, State
from maf_gateway.errors import SetupError
from maf_gateway.stores.opening import Locations, read_ledger

if TYPE_CHECKING:
    from maf_gateway.policy.tooling.learning.learner import Learnt

_RECORDS_A_STEP = 500


def learn(
    path: Annotated[Path, Argument(help="A policy file, or a folder of them.")],
    export: Annotated[
        Path | None, Argument(help="The output of 'audit export', in place of the ledger.")
    ] = None,
    state: State = DEFAULT_STATE,
    postgres: PostgresUrl = None,
    output: Annotated[
        Path | None, Option(help="Write a new file or folder, laid out like the policy.")
    ] = None,
    since: Annotated[datetime | None, Option(help="Learn from this time on, in UTC.")] = None,
    min_calls: Annotated[
        int, Option(min=1, help="The calls that it takes to learn a limit on a tool.")
    ] = 20,
    headroom: Annotated[
        float, Option(min=1, max=1000, help="A limit is at least this many times the most seen.")
    ] = 2,
) -> None:
    """Print the policy, narrowed to what the audit shows was used."""
    from maf_gateway.policy.tooling.learning.changes import Settings
    from maf_gateway.policy.tooling.learning.draft import as_one_file
    from maf_gateway.policy.tooling.learning.learner import Learner
    from maf_gateway.policy.tooling.simulation import traffic

    logging.disable()
    if math.isnan(headroom):
        raise SetupError("--headroom takes a number from 1 to 1000.")
    if output:
        _require_free(output, path)
    learner = Learner(path, Settings(since and since.replace(tzinfo=UTC), min_calls, headroom))

    async def run() -> Learnt:
        if export:
            return await learner.learn(_with_progress(traffic.from_export(export), _lines(export)))
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            total = await reading.count_links(backend)
            return await learner.learn(_with_progress(traffic.from_ledger(backend), total))

    learnt = asyncio.run(run())
    if output:
        _write(learnt.files, path, output)
    else:
        sys.stdout.buffer.write(
            as_one_file(learnt.files, path) if path.is_dir() else learnt.files[path]
        )
        sys.stdout.flush()
    _report(learnt)


async def _with_progress(
    records: AsyncIterable[AuditRecord], total: int | None
) -> AsyncIterator[AuditRecord]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, done = Console(stderr=True), 0
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Reading the audit", total=total)
        async for record in records:
            yield record
            if (done := done + 1) % _RECORDS_A_STEP == 0:
                progress.update(bar, completed=done)
        progress.update(bar, completed=done, total=done)


def _lines(export: Path) -> int | None:
    """A pipe can be read just once. Whoever reads the records reports an unreadable file."""
    if not (sys.stderr.isatty() and export.is_file() and os.access(export, os.R_OK)):
        return None
    with export.open("rb") as file:
        return sum(1 for _ in file)


def _require_free(output: Path, policy: Path) -> None:
    if output.exists():
        raise SetupError(f"{output} exists already. Name a new file or folder.")
    if output.resolve().is_relative_to(policy.resolve()):
        raise SetupError(f"{output} would become a part of the policy. Name a place outside it.")


def _write(files: Mapping[Path, bytes], policy: Path, output: Path) -> None:
    """A folder's other files come along, since the policy may name its scripts and functions."""

    def copy(source: str, target: str) -> None:
        Path(target).touch(mode=Path(source).stat().st_mode & 0o777 | 0o200)
        if Path(source) in files:
            Path(target).write_bytes(files[Path(source)])
        else:
            shutil.copyfile(source, target)

    try:
        if policy.is_dir():
            shutil.copytree(policy, output, copy_function=copy, ignore=shutil.ignore_patterns(".*"))
        else:
            copy(str(policy), str(output))
    except OSError as error:
        raise SetupError(f"Cannot write {output}: {error.strerror or error}.") from None


def _report(learnt: Learnt) -> None:
    from maf_gateway.policy.tooling.learning.changes import counted, named

    by_reason = defaultdict[str, list[str]](list)
    for subject, reason in learnt.skipped:
        by_reason[reason].append(subject)
    for reason, subjects in by_reason.items():
        print(f"Not narrowed: {named(subjects)}: {reason}.", file=sys.stderr)
    print(
        f"{counted(len(learnt.changes), 'change')}, from {counted(learnt.calls, 'call')} in "
        f"{counted(learnt.records, 'record')}.",
        file=sys.stderr,
    )
