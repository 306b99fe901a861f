"""`maf-gateway approvals`."""

from __future__ import annotations

from typing import Annotated

import typer

from maf_gateway import jsondata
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
from maf_gateway.jsondata import Json

app = typer.Typer(help="See and decide the calls that wait for a person.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(metavar="ID")]


@app.command("list")
def list_pending(token: Token, url: Url = DEFAULT_URL, json: AsJson = False) -> None:
    """Show the pending approvals that you may see, oldest first."""
    approvals = list(AdminPort(url, token).pages("approvals", "approvals"))
    if json:
        show_json(approvals)
    elif not approvals:
        print("Nothing waits for approval.")
    for approval in () if json else approvals:
        _show(approval)


@app.command()
def show(approval_id: _Id, token: Token, url: Url = DEFAULT_URL, json: AsJson = False) -> None:
    """Show one approval, whatever its status."""
    (show_json if json else _show)(AdminPort(url, token).get("approvals", approval_id))


@app.command()
def approve(approval_id: _Id, token: Token, url: Url = DEFAULT_URL, reason: Reason = None) -> None:
    """Let the call run once."""
    reply = AdminPort(url, token).post("approvals", approval_id, "approve", reason=reason)
    print("Approved." if reply["status"] == "approved" else "Noted. It needs another approver.")


@app.command()
def reject(
    approval_id: _Id,
    token: Token,
    url: Url = DEFAULT_URL,
    reason: Annotated[str | None, typer.Option(help="The agent is told this.")] = None,
) -> None:
    """Refuse the call, or revoke an approval that has not been used."""
    AdminPort(url, token).post("approvals", approval_id, "reject", reason=reason)
    print("Rejected.")


def _run(run: Json) -> str:
    if run["outcome"] is None:
        return f"the gateway calls {run['tool']} once this is approved"
    code = f" with {run['code']}" if run["code"] else ""
    return f"{run['outcome']}{code}" + (f", in call {run['call_id']}" if run["call_id"] else "")


def _show(approval: Json) -> None:
    if approval["status"] == "unreadable":
        show_row(approval["id"], "unreadable: {reason}".format_map(approval))
        return
    show_row(approval["id"], "{status} until {expires_at}".format_map(approval))
    call = "{agent} (L{level}) calls {tool}".format_map(approval)
    rule = f" ({approval['rule']})" if approval["rule"] else ""
    impact = "unknown" if approval["impact"] is None else f"{approval['impact']:.15g}"
    if approval["impact_so_far"]:
        impact += f", after {approval['impact_so_far']:.15g}"
    if approval["threshold"] is not None:
        impact += f"; the threshold is {approval['threshold']:.15g}"
    approved_by, run = approval["approved_by"], approval.get("run")
    for label, text in (
        ("call", call + (f" in task {approval['task']}" if approval["task"] else "")),
        (
            "masked" if approval["masked"] else "arguments",
            jsondata.encode(approval["arguments"]).decode(),
        ),
        *([("sent as", approval["sent_as"])] if approval.get("sent_as") else []),
        ("impact", impact),
        *(
            [
                ("held by", "{mechanism}: {0}".format(one["reason"] or one["rule"], **one))
                for one in approval.get("held_by", ())
            ]
            or [("held since", approval["reason"] + rule)]
        ),
        *(
            ("untrusted", "{argument}, first seen in {first_seen}".format_map(origin))
            for origin in approval["origins"]
        ),
        (
            "approvals",
            f"{len(approved_by)} of {approval['approvals_required']} {', '.join(approved_by)}",
        ),
        *([("run", _run(run))] if run else []),
    ):
        show_row(f"  {label:<10}", text.rstrip())
