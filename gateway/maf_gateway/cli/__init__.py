"""The `maf-gateway` command. Each subcommand imports what it needs, so that the rest stay quick."""

from __future__ import annotations

import atexit
import gc
import sys

import typer

from maf_gateway.cli import (
    admin,
    approvals,
    audit,
    backup,
    connect,
    doctor,
    erase,
    import_mcp,
    import_openapi,
    learn,
    policy,
    revoke,
    run,
    simulate,
)
from maf_gateway.errors import SetupError, Unavailable

app = typer.Typer(
    help="A security-first tool gateway for AI agents.",
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback can show local variables, and with them secrets.
    pretty_exceptions_enable=False,
)
app.command()(run.serve)
app.command()(run.token)
app.command()(revoke.revoke)
app.command()(connect.connect)
app.command()(run.demo)
app.command()(policy.check)
app.command("test")(policy.run_tests)
app.command()(policy.explain)
app.command()(simulate.simulate)
app.command()(learn.learn)
app.command()(policy.schema)
app.command()(doctor.doctor)
app.command()(audit.lineage)
app.command()(erase.erase)
app.command()(admin.widen)
app.command()(admin.rollback)
app.command()(backup.backup)
app.command()(backup.restore)
app.add_typer(audit.app, name="audit")
app.add_typer(approvals.app, name="approvals")
app.add_typer(admin.agents, name="agents")
app.add_typer(admin.kill_switches("tools"), name="tools")
app.add_typer(admin.kill_switches("models"), name="models")
app.add_typer(admin.calls, name="calls")

imports = typer.Typer(
    help="Write policy from an OpenAPI document or an MCP server.", no_args_is_help=True
)
imports.command()(import_openapi.openapi)
imports.command()(import_mcp.mcp)
app.add_typer(imports, name="import")


def main() -> None:
    # Most objects die by reference count, and collecting often would slow the imports and the exit.
    gc.set_threshold(20_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        app(prog_name="maf-gateway")
    except (SetupError, Unavailable) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
