"""Commands that read the ledger."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from maf_gateway import jsondata
from maf_gateway.audit import reading
from maf_gateway.audit import verify as chains
from maf_gateway.cli.follow import starting_cursor, write_feed
from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, State
from maf_gateway.cli.remote import show_row
from maf_gateway.keys import load_keyring
from maf_gateway.stores.fingerprint_key import read_fingerprints
from maf_gateway.stores.opening import Locations, read_ledger

app = typer.Typer(help="Verify or export the audit.", no_args_is_help=True)


@app.command()
def verify(
    state: State = DEFAULT_STATE,
    postgres: PostgresUrl = None,
    head: Annotated[
        str | None, Option(help="A head that an earlier run printed, and that you kept elsewhere.")
    ] = None,
) -> None:
    """Check that no record was edited, removed or reordered. Exits 1 if one was."""
    try:
        saved = {} if head is None else chains.parse_heads(head)
    except ValueError:
        raise BadParameter("paste what followed 'head:' in an earlier run") from None

    async def run() -> chains.Report:
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            return await chains.verify(backend, load_keyring(state, create=False), saved)

    report = asyncio.run(run())
    for problem in report.problems:
        print(f"BROKEN: {problem}")
    if report.problems:
        raise typer.Exit(1)
    print(f"OK. Records: {report.records}, chains: {len(report.heads)}")
    for by, count in sorted(report.erased.items(), key=lambda pair: pair[0].time):
        when = f"{by.time:%Y-%m-%dT%H:%M:%SZ}"
        show_row(f"Erased: {count}, by action {by.call_id} of {by.operator} at {when}")
    print(f"head: {chains.format_heads(report.heads)}")


@app.command()
def export(
    state: State = DEFAULT_STATE,
    postgres: PostgresUrl = None,
    follow: Annotated[bool, Option("--follow", help="Keep writing new records.")] = False,
    cursor_file: Annotated[
        Path | None, Option(help="Resume from the cursor in this file, and keep it up to date.")
    ] = None,
    after: Annotated[str | None, Option(help="Start after this cursor of the feed.")] = None,
) -> None:
    """Write every record as JSON Lines: chain by chain, or with a cursor in the feed's order."""
    cursor = starting_cursor(after, cursor_file)

    async def run() -> None:
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            if follow or cursor_file or after is not None:
                await write_feed(backend, cursor, cursor_file, follow=follow)
                return
            for chain in await backend.chains():
                async for link in reading.links_after(backend, chain, 0):
                    sys.stdout.buffer.write(jsondata.encode(reading.shown(link)) + b"\n")

    asyncio.run(run())


def lineage(
    value: Annotated[str, Argument(help="The value, in any format. '-' reads standard input.")],
    state: State = DEFAULT_STATE,
    postgres: PostgresUrl = None,
    policy: Annotated[
        Path | None, Option(envvar="MAF_POLICY", help="Also search the types that it adds.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON, not a tree.")] = False,
) -> None:
    """Show where a personal value came from, and where it went."""
    import rich

    from maf_gateway.audit.lineage import Lineage, trace_value
    from maf_gateway.audit.lineage_tree import draw
    from maf_gateway.policy.compile.compiler import load_policy
    from maf_pii import OPTIONAL_TYPES, TYPES

    types = load_policy(policy, resolve=False).pii_types if policy else TYPES + OPTIONAL_TYPES
    text = sys.stdin.read().strip() if value == "-" else value

    async def run() -> Lineage:
        async with read_ledger(Locations(state, postgres=postgres)) as backend:
            fingerprints = await read_fingerprints(backend, load_keyring(state, create=False))
            return await trace_value(backend, fingerprints, text, types)

    found = asyncio.run(run())
    if json:
        sys.stdout.buffer.write(jsondata.encode(found) + b"\n")
    else:
        rich.print(draw(found))
