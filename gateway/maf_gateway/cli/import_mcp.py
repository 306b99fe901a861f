"""`maf-gateway import mcp`."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

_Many = list[str] | None


def mcp(
    server: Annotated[
        list[str], Argument(metavar="URL | -- COMMAND...", help="An HTTP server, or a stdio one.")
    ],
    name: Annotated[str, Option(help="The server's name in policy.")] = "server",
    prefix: Annotated[str, Option(help="Goes before each tool's name.")] = "",
    header: Annotated[_Many, Option(help="Such as 'Authorization: Bearer ${env:TOKEN}'.")] = None,
    ca_file: Annotated[Path | None, Option(help="A private CA, as PEM.")] = None,
    env: Annotated[_Many, Option(help="Pass this variable of yours to the command.")] = None,
    file: Annotated[list[Path] | None, Option(help="Mount this as /files/NAME.")] = None,
    host: Annotated[_Many, Option(help="Let the command reach HOST or HOST:PORT.")] = None,
    memory_mb: Annotated[int | None, Option(help="The command's address space.")] = None,
) -> None:
    """Print a policy file with an MCP server's tools, each pinned to its definition."""
    from maf_gateway.policy.importers.mcp import import_mcp

    entry: dict[str, Any] = {"name": name}
    if len(server) == 1 and server[0].lower().startswith(("http://", "https://")):
        entry["url"] = server[0]
    else:
        entry["command"] = server
    if any(":" not in line for line in header or ()):
        raise BadParameter("write NAME: VALUE", param_hint="--header")
    pairs = (line.partition(":") for line in header or ())
    sandbox = {
        "env": {variable: f"${{env:{variable}}}" for variable in env or ()},
        "files": [str(path.absolute()) for path in file or ()],
        "hosts": host,
        "memory_mb": memory_mb,
    }
    optional = {
        "headers": {key.strip(): value.strip() for key, _, value in pairs},
        "tls": {"ca_file": str(ca_file.absolute())} if ca_file else None,
        "sandbox": {key: value for key, value in sandbox.items() if value},
    }
    text, skipped = asyncio.run(
        import_mcp(entry | {k: v for k, v in optional.items() if v}, prefix)
    )
    sys.stdout.buffer.write(text.encode())
    for line in skipped:
        print(line, file=sys.stderr)
