"""The command that erases a person's value."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from maf_gateway.cli.remote import (
    DEFAULT_URL,
    AdminPort,
    AsJson,
    Reason,
    Token,
    Url,
    show_json,
    show_row,
)
from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json

_WARNINGS = {
    "open_approvals": "Approvals that are still open, and that erasing ends",
    "unverified": "Records that do not verify, and are kept (run: maf-gateway audit verify)",
    "unreadable": "Entries that were not searched, since their secret is not listed",
    "undecided": "Records with lineage_partial that may have a placeholder for it, and are kept",
}


def erase(
    value: Annotated[str, Argument(help="The value, in any format. '-' reads standard input.")],
    token: Token,
    url: Url = DEFAULT_URL,
    reason: Reason = None,
    yes: Annotated[bool, Option("--yes", help="Erase after the plan, without asking.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan; change nothing.")] = False,
    json: AsJson = False,
) -> None:
    """Remove a person's value from the audit and the stores. Shows its plan first."""
    port, text = AdminPort(url, token), _text(value)
    plan = port.post("erase", value=text, reason=reason)
    _show(plan, json)
    if dry_run:
        return
    if not yes and value == "-":
        raise SetupError("Nothing was erased. To carry out this plan, run it again with --yes.")
    if not yes:
        typer.confirm("Erase these? This cannot be undone.", abort=True, err=True)
    report = port.post("erase", value=text, reason=reason, confirm=True)
    _show(report, json)
    if report["status"] != "complete":
        raise typer.Exit(1)


def _text(value: str) -> str:
    try:
        data = sys.stdin.buffer.read() if value == "-" else os.fsencode(value)
        text = data.decode("utf-8-sig").strip()
    except UnicodeError:
        raise SetupError("The value is not UTF-8 text.") from None
    if "\n" in text:
        raise SetupError("Give one value, on one line.")
    return text


def _show(report: Json, as_json: bool) -> None:
    if as_json:
        show_json(report)
        return
    status, found = report["status"], report["found"]
    print("Plan:" if status == "planned" else f"Erasure {status}, as action {report['call_id']}:")
    for name, count in found.items():
        if count:
            show_row(f"{count:>8}", name.replace("_", " "))
        for tool, records in report["tools"].items() if name == "records" else ():
            show_row(f"{'':>8}", f"{records} of {tool}")
    if not any(found.values()):
        print("  Nothing holds this value.")
    for name, text in _WARNINGS.items():
        if report[name]:
            print(f"{text}: {report[name]}")
    if status != "planned" and not report["compacted"]:
        print("The stores' files may still hold the old bytes. See docs/erasure.md to clear them.")
