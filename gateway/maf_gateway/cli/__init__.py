"""The `maf-gateway` command. Each subcommand imports what it needs, so that the rest stay quick."""

from __future__ import annotations

import sys

import typer

from maf_gateway.cli import approvals, audit, doctor, interventions, policy, run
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
app.command()(run.demo)
app.command()(policy.check)
app.command()(doctor.doctor)
app.command()(audit.lineage)
app.command()(interventions.rollback)
app.add_typer(audit.app, name="audit")
app.add_typer(approvals.app, name="approvals")
app.add_typer(interventions.agents, name="agents")
app.add_typer(interventions.tools, name="tools")
app.add_typer(interventions.calls, name="calls")


def main() -> None:
    try:
        app(prog_name="maf-gateway")
    except (SetupError, Unavailable) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
