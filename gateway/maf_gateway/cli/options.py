"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_STATE = Path(".maf")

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
