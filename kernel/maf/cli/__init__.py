"""The `maf` command."""

from __future__ import annotations

import atexit
import gc
import sys

import typer

from maf.cli import running, serving, tasks, tracing
from maf.errors import MafError

# A pretty traceback can show local variables, and with them tokens.
app = typer.Typer(
    help="Run agents through the MAF gateway.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(running.demo)
app.command()(running.run)
app.command()(serving.serve)
app.command()(serving.worker)
app.add_typer(tasks.app, name="tasks")
app.command("eval")(running.eval_cases)
app.command()(tracing.trace)
app.command()(tracing.replay)


def main() -> None:
    atexit.register(gc.freeze)  # A last collection would only delay the exit.
    try:
        app(prog_name="maf")
    except MafError as error:
        sys.exit(str(error))
