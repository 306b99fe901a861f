"""The command that revokes tokens, and lists what is revoked."""

from __future__ import annotations

import sys
from typing import Annotated

from typer import Argument, BadParameter, Option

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


def revoke(
    token: Token,
    leaked: Annotated[
        str | None,
        Argument(metavar="TOKEN", help="The token to revoke, or - to read it from stdin."),
    ] = None,
    agent: Annotated[str | None, Option(help="Revoke all of this agent's tokens so far.")] = None,
    operator: Annotated[str | None, Option(help="Or all of this operator's.")] = None,
    user: Annotated[str | None, Option(help="Or all of the end user's with this id.")] = None,
    listing: Annotated[bool, Option("--list", help="Show what has been revoked.")] = False,
    url: Url = DEFAULT_URL,
    reason: Reason = None,
    json: AsJson = False,
) -> None:
    """Revoke one token, or all of a subject's tokens up to now. It cannot be undone."""
    named = {"token": leaked, "agent": agent, "operator": operator, "user": user}
    given = {name: value for name, value in named.items() if value is not None}
    if len(given) + listing != 1:
        raise BadParameter(
            "give one of TOKEN, --agent, --operator, --user and --list (--token is your own token)"
        )
    if leaked == "-":
        given["token"] = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    port = AdminPort(url, token)
    for entry in (
        port.pages("revocations", "tokens", "revocations")
        if listing
        else [port.post("tokens", "revoke", reason=reason, **given)]
    ):
        if json:
            show_json(entry)
            continue
        what = "one token" if entry["kind"] == "token" else f"all tokens of {entry['kind']}"
        whose = entry["subject"] and ("of " * (entry["kind"] == "token") + entry["subject"])
        what = " ".join(filter(None, (what, whose)))
        show_row(entry["id"], entry["time"], what, f"revoked by {entry['by']}")
