"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_STATE = Path(".maf")
# Personal data is masked for it, and each write waits for approval.
DEFAULT_LEVEL = 2

State = Annotated[
    Path, Option(envvar="MAF_STATE", help="Folder for the secret and the embedded stores.")
]
PolicyPath = Annotated[
    Path, Option(envvar="MAF_POLICY", help="A policy file, or a folder of them.")
]
RedisUrl = Annotated[
    str | None, Option(envvar="MAF_REDIS", help="redis:// or rediss:// URL of shared fast state.")
]
PostgresUrl = Annotated[
    str | None, Option(envvar="MAF_POSTGRES", help="postgresql:// URL of the shared ledger.")
]
BinaryTypes = Annotated[
    list[str] | None,
    Option(help="Let files of this type, such as image/*, pass unscanned. Repeatable."),
]
AgentName = Annotated[str | None, Option(help="Add an agent that is granted the imported tools.")]
AgentLevel = Annotated[int, Option(min=1, max=5, help="That agent's level.")]
