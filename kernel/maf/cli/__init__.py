"""The `maf` command."""

from __future__ import annotations

import atexit
import gc
import io
import sys

import typer

from maf.cli import policy, run, serve, tasks, trace
from maf.errors import MafError

# A pretty traceback can show local variables, and with them tokens.
app = typer.Typer(
    help="Run agents through the MAF gateway.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(run.demo)
app.command()(run.run)
app.command()(policy.policy)
app.command()(serve.serve)
app.command()(serve.worker)
app.add_typer(tasks.app, name="tasks")
app.command("eval")(run.eval_cases)
app.command()(trace.trace)
app.command()(trace.replay)


def main() -> None:
    atexit.register(gc.freeze)  # A last collection would only delay the exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="maf")
    except MafError as error:
        sys.exit(str(error))
