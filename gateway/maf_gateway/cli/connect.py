"""`maf-gateway connect`."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def connect(
    url: Annotated[str, Argument(help="The gateway, such as http://localhost:8080.")],
    token: Annotated[
        str | None, Option(envvar="MAF_TOKEN", help="From: maf-gateway token --agent NAME")
    ] = None,
    token_file: Annotated[
        Path | None,
        Option(envvar="MAF_TOKEN_FILE", help="Holds the token, and is read for each request."),
    ] = None,
    task: Annotated[str | None, Option(help="The task id for all calls.")] = None,
    ca_file: Annotated[Path | None, Option(help="A private CA, as PEM.")] = None,
) -> None:
    """Serve a gateway's MCP endpoint on standard input and output."""
    from maf_gateway.cli.bridge import bridge
    from maf_gateway.cli.mcp_endpoint import Endpoint

    asyncio.run(bridge(Endpoint(url, token, token_file, task, ca_file)))
