"""Commands that back up and restore the stores."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, State
from maf_gateway.errors import SetupError
from maf_gateway.keys import SECRET_FILE
from maf_gateway.stores.opening import Locations

_USE_POSTGRES_TOOLS = (
    "This ledger is in PostgreSQL (--postgres or MAF_POSTGRES). Back it up with pg_dump. After "
    "pg_restore, run: maf-gateway restore --after-pg-restore"
)


def backup(
    file: Annotated[Path, Argument(help="The file to write, such as maf.tar.")],
    state: State = DEFAULT_STATE,
    with_secret: Annotated[
        bool, Option("--with-secret", help="Include the secret, which decrypts the rest.")
    ] = False,
) -> None:
    """Back up the embedded stores. The gateway can keep running."""
    from maf_gateway.stores.backup import create

    if os.environ.get("MAF_POSTGRES"):
        raise SetupError(_USE_POSTGRES_TOOLS)
    secret = "MAF_SECRET" if "MAF_SECRET" in os.environ else state / SECRET_FILE
    if with_secret and isinstance(secret, str):
        raise BadParameter("the secret is in MAF_SECRET, not in a file", param_hint="--with-secret")
    create(state, file, with_secret=with_secret)
    print(f"Backed up {state} to {file}.")
    if with_secret:
        print("It holds the secret: whoever has this file can read its data, and make tokens.")
    else:
        print(f"It does not hold the secret, and cannot be restored without it. Keep {secret} too.")
    if (servers := state / "servers").exists():
        print(f"It does not hold the MCP servers' own files, in {servers}.")


def restore(
    file: Annotated[Path | None, Argument(help="A file that `backup` wrote.")] = None,
    state: State = DEFAULT_STATE,
    replace: Annotated[
        bool, Option("--replace", help="Replace the folder's stores, and keep the old files.")
    ] = False,
    carry_over: Annotated[
        bool, Option(help="Keep the replaced ledger's claims, revocations and kill switches.")
    ] = True,
    stop_agents: Annotated[
        Path | None, Option(metavar="POLICY", help="Stop each agent of this policy.")
    ] = None,
    postgres: PostgresUrl = None,
    after_pg_restore: Annotated[
        bool, Option("--after-pg-restore", help="Make a restored PostgreSQL ledger safe to use.")
    ] = False,
    carry_over_from: Annotated[
        str | None,
        Option(envvar="MAF_CARRY_OVER_FROM", help="URL of the database that it replaces."),
    ] = None,
) -> None:
    """Restore a backup, while no gateway runs. Its open approvals expire: they may have run."""
    from maf_gateway.admin.restore import restore_folder, secure_postgres
    from maf_gateway.policy.compile.compiler import load_policy

    agents = list(load_policy(stop_agents, resolve=False).agents) if stop_agents else []
    if postgres and not after_pg_restore:
        raise SetupError(_USE_POSTGRES_TOOLS)
    if file and not (after_pg_restore or carry_over_from):
        report = asyncio.run(
            restore_folder(file, state, agents, replace=replace, carry_over=carry_over)
        )
    elif postgres and not file:
        at, replaced = Locations(state, postgres=postgres), carry_over_from if carry_over else None
        report = asyncio.run(secure_postgres(at, replaced, agents))
    else:
        raise BadParameter(
            "give FILE, or --after-pg-restore --postgres URL [--carry-over-from URL]"
        )

    if report is None:
        print(f"Finished the interrupted restore of {state}, without reading {file}.")
        return
    if time := report.backup_time:
        print(f"Restored {state} to {time:%Y-%m-%d %H:%M:%S} UTC.")
    if report.replaced:
        print(f"The replaced files are in {report.replaced}.")
    print(f"Approvals that were open, and may have run since: {len(report.expired_approvals)}")
    for approval_id in report.expired_approvals:
        print(f"  {approval_id}")
    if report.carried_over:
        print("Later claims, revocations, kill switches and closed tasks were carried over.")
    else:
        print(
            "Later claims, revocations, kill switches and closed tasks are lost. A write that is "
            "retried can run again. Repeat the revocations and kill switches."
        )
    print("Repeat every erasure since the backup.")
    if agents:
        print("Every agent is stopped. To let one work: maf-gateway agents restore NAME")
