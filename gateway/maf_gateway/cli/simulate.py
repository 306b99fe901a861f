"""`simulate`: a candidate policy against recorded traffic, and against the earlier grants."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Exit, Option

from maf_gateway import jsondata
from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, State
from maf_gateway.cli.policy import print_columns
from maf_gateway.stores.opening import Locations, read_ledger

if TYPE_CHECKING:
    from maf_gateway.audit.record import AuditRecord
    from maf_gateway.policy.tooling.simulation.comparison import Comparison, Group
    from maf_gateway.policy.tooling.simulation.grants import GrantChanges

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
        bool, Option("--strict", help="Exit 1 if a call, or what a pattern grants, would change.")
    ] = False,
    against: Annotated[
        Path | None, Option(help="Compare grants with this policy, not with the gateway's last.")
    ] = None,
) -> None:
    """Show which recorded calls a policy would decide differently, and which grants it changes."""
    from maf_gateway.policy import grant_table
    from maf_gateway.policy.compile.compiler import load_policy
    from maf_gateway.policy.tooling.simulation import traffic
    from maf_gateway.policy.tooling.simulation.comparison import Comparison, compare
    from maf_gateway.policy.tooling.simulation.grants import compare_grants, never_called
    from maf_gateway.policy.tooling.source_map import SourceMap

    logging.disable()
    candidate, start = SourceMap(path), since and since.replace(tzinfo=UTC)
    given = grant_table.grant_table(load_policy(against, resolve=False)) if against else None
    called = set[tuple[str, str]]()

    async def judge(records: AsyncIterable[AuditRecord]) -> Comparison:
        return await compare(candidate.policy, traffic.noting_grants(records, called), start)

    async def run() -> tuple[Comparison | None, grant_table.GrantTable | None]:
        if export:
            return await judge(traffic.from_export(export)), given
        if given and not postgres and state == DEFAULT_STATE and not state.exists():
            return None, given
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            stored = {} if given else await backend.get([grant_table.LEDGER_KEY])
            before = next(map(grant_table.decode, stored.values()), given)
            return await judge(traffic.from_ledger(backend)), before

    calls, before = asyncio.run(run())
    grants = compare_grants(before, candidate) if before else never_called(candidate, called)
    if json:
        found = msgspec.structs.asdict(calls or Comparison()) | {"grants": grants}
        print(jsondata.encode(found).decode())
    else:
        _print_calls(calls)
        _print_grants(grants)
    changes = (*grants.newly_granted, *grants.no_longer_granted, *grants.no_longer_covered)
    differs = any(_sections(calls or Comparison()).values())
    raise Exit(int(strict and (differs or any(change.by_pattern for change in changes))))


def _sections(calls: Comparison) -> dict[str, list[Group]]:
    return {
        "Newly allowed": calls.newly_allowed,
        "Newly held": calls.newly_held,
        "Newly denied": calls.newly_denied,
        "Cannot be judged from the audit": calls.cannot_judge,
    }


def _print_calls(calls: Comparison | None) -> None:
    if calls is None:
        print(f"No calls were judged, as there is no ledger in {DEFAULT_STATE}.")
        return
    for title, groups in _sections(calls).items():
        print(f"{title}: {sum(group.calls for group in groups)}")
        rows = (
            (str(g.calls), g.agent, g.to, f"was {_PAST[g.was]}", g.cause, f"as in {g.call_id}")
            for g in groups
        )
        print_columns(rows, indent="  ")
    print(f"Unchanged: {calls.unchanged}")
    print(f"Left out, as repeats or refusals that no policy would change: {calls.left_out}")


def _print_grants(grants: GrantChanges) -> None:
    if grants.compared_with:
        print(f"\nGrants, compared with policy {grants.compared_with}")
        sections = {
            "Newly granted": grants.newly_granted,
            "No longer granted": grants.no_longer_granted,
            "No longer covered by a rule": grants.no_longer_covered,
        }
    elif grants.never_called:
        print("\nThe earlier grants are not known. To compare with a policy, pass --against.")
        sections = {"Granted by a pattern or a group, and never called": grants.never_called}
    else:
        return
    for title, changes in sections.items():
        print(f"{title}: {sum(len(change.agents) for change in changes)}")
        print_columns(((c.tool, c.cause, c.at, ", ".join(c.agents)) for c in changes), indent="  ")
