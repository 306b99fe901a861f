"""The command that writes policy from an OpenAPI document."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maf_gateway.cli.options import DEFAULT_LEVEL, AgentLevel, AgentName, BinaryTypes


def openapi(
    file: Annotated[
        Path, Argument(help="OpenAPI 3.0 or 3.1, or Swagger 2.0: a .json file, or YAML.")
    ],
    base_url: Annotated[
        str, Option(help="Where calls go, with any path that precedes the document's paths.")
    ],
    service: Annotated[
        str | None, Option(help="Its name under /proxy. By default, from the document's title.")
    ] = None,
    prefix: Annotated[str, Option(help="Put before each tool's name.")] = "",
    tag: Annotated[
        list[str] | None, Option(help="Import the operations with this tag. Repeatable.")
    ] = None,
    operation: Annotated[
        list[str] | None, Option(help="Import this operationId, or 'GET /path'. Repeatable.")
    ] = None,
    header: Annotated[
        list[str] | None,
        Option(help="'Name: value' for every call, such as 'X-Key: ${env:KEY}'. Repeatable."),
    ] = None,
    binary_type: BinaryTypes = None,
    agent: AgentName = None,
    level: AgentLevel = DEFAULT_LEVEL,
) -> None:
    """Print a policy file with a tool for each operation. It fetches nothing."""
    from maf_gateway.policy.importers.agents import NewAgent
    from maf_gateway.policy.importers.openapi.importer import import_openapi

    imported = import_openapi(
        file,
        base_url,
        service=service,
        prefix=prefix,
        tags=tag or (),
        operations=operation or (),
        headers=header or (),
        binary_types=binary_type or (),
        agent=NewAgent(agent, level) if agent else None,
    )
    # A policy file is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(imported.policy.encode())
    print(*imported.report(), sep="\n", file=sys.stderr)
