"""Options and output helpers that the commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

AgentsFile = Annotated[
    Path | None, Option("--agents", envvar="MAF_AGENTS", help="A YAML file, or a folder of them.")
]
AgentName = Annotated[str | None, Option("--agent", help="Needed if there are several.")]
Gateway = Annotated[
    str | None, Option("--gateway", envvar="MAF_GATEWAY_URL", help="The gateway's URL.")
]
Token = Annotated[
    str | None,
    Option(envvar="MAF_TOKEN", help="An agent's or an orchestrator's.", show_default=False),
]
TraceStore = Annotated[
    str | None, Option(envvar="MAF_TRACE_STORE", help="A SQLite file, or a postgresql:// URL.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def echo(text: str, end: str = "\n") -> None:
    """Print text with control characters escaped, since a model or a tool may have written it."""
    safe = (c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    print("".join(safe), end=end, flush=True)
