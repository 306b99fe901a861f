"""`simulate`: recorded traffic against a candidate policy."""

from __future__ import annotations

import asyncio
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from maf_gateway import jsondata
from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, State
from maf_gateway.cli.policy import print_columns
from maf_gateway.stores.opening import Locations, read_ledger

_PAST = {"allow": "allowed", "hold": "held", "deny": "denied"}


def simulate(
    path: Annotated[Path, Argument(help="The candidate: a policy file, or a folder of them.")],
    export: Annotated[
        Path | None, Argument(help="The output of 'audit export', in place of the ledger.")
    ] = None,
    state: State = DEFAULT_STATE,
    postgres: PostgresUrl = None,
    since: Annotated[datetime | None, Option(help="Count calls from this time on, in UTC.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON, not tables.")] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit 1 if a call would change, or cannot be judged.")
    ] = False,
) -> None:
    """Show which recorded calls a policy would newly allow, hold or deny."""
    from maf_gateway.policy.compile.compiler import load_policy
    from maf_gateway.policy.tooling.simulation import traffic
    from maf_gateway.policy.tooling.simulation.comparison import Comparison, compare

    logging.disable()
    policy, start = load_policy(path, resolve=False), since and since.replace(tzinfo=UTC)

    async def run() -> Comparison:
        if export:
            return await compare(policy, traffic.from_export(export), start)
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            return await compare(policy, traffic.from_ledger(backend), start)

    found = asyncio.run(run())
    sections = {
        "Newly allowed": found.newly_allowed,
        "Newly held": found.newly_held,
        "Newly denied": found.newly_denied,
        "Cannot be judged from the audit": found.cannot_judge,
    }
    if json:
        print(jsondata.encode(found).decode())
    else:
        for title, groups in sections.items():
            print(f"{title}: {sum(group.calls for group in groups)}")
            rows = (
                (str(g.calls), g.agent, g.to, f"was {_PAST[g.was]}", g.cause, f"as in {g.call_id}")
                for g in groups
            )
            print_columns(rows, indent="  ")
        print(f"Unchanged: {found.unchanged}")
        print(f"Left out, as repeats or refusals that no policy would change: {found.left_out}")
    raise Exit(int(strict and any(sections.values())))
