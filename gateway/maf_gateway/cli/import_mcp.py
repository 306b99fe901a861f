"""`maf-gateway import mcp`."""

from __future__ import annotations

import asyncio
import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from maf_gateway.cli.options import (
    DEFAULT_LEVEL,
    DEFAULT_STATE,
    AgentLevel,
    AgentName,
    BinaryTypes,
    State,
)

_Many = list[str] | None
_Paths = list[Path] | None


def mcp(
    server: Annotated[
        _Many, Argument(metavar="[URL | -- COMMAND...]", help="An HTTP server, or a stdio one.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="Import every server in a client's mcpServers file.")
    ] = None,
    writable: Annotated[_Paths, Option(help="Let servers write in this folder.")] = None,
    agent: AgentName = None,
    level: AgentLevel = DEFAULT_LEVEL,
    binary_type: BinaryTypes = None,
    name: Annotated[str, Option(help="The server's name in policy.")] = "server",
    prefix: Annotated[str, Option(help="Goes before each tool's name.")] = "",
    header: Annotated[_Many, Option(help="Such as 'Authorization: Bearer ${env:TOKEN}'.")] = None,
    ca_file: Annotated[Path | None, Option(help="A private CA, as PEM.")] = None,
    proxy: Annotated[str | None, Option(help="Connect through this HTTP proxy.")] = None,
    env: Annotated[_Many, Option(help="Pass this variable of yours to the command.")] = None,
    file: Annotated[_Paths, Option(help="Mount this at its own path, and as /files/NAME.")] = None,
    host: Annotated[_Many, Option(help="Let the command reach HOST or HOST:PORT.")] = None,
    memory_mb: Annotated[int | None, Option(help="The command's memory.")] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Print a policy file with MCP servers' tools, each pinned to its definition."""
    from maf_gateway.policy.compile.host_paths import absolute
    from maf_gateway.policy.importers.agents import NewAgent
    from maf_gateway.policy.importers.mcp import write_policy
    from maf_gateway.policy.importers.openapi.importer import checked_binary_types
    from maf_gateway.policy.importers.servers.config_file import Server
    from maf_gateway.policy.importers.servers.importer import Importer
    from maf_gateway.policy.importers.servers.stdio import Options

    if bool(server) == bool(config):
        raise BadParameter("give one of --config FILE, a URL, or -- COMMAND")
    if config and (header or env or name != "server"):
        raise BadParameter("--name, --header and --env are for one server; edit the file instead")
    if any(":" not in line for line in header or ()):
        raise BadParameter("write NAME: VALUE", param_hint="--header")
    binary_types = checked_binary_types(binary_type or ())
    logging.disable()
    here = Path.cwd()
    options = Options(
        writable=list(dict.fromkeys(absolute(path, here) for path in writable or ())),
        files=[absolute(path, here) for path in file or ()],
        hosts=host or (),
        memory_mb=memory_mb,
        config=absolute(config, here) if config else None,
    )
    tls = {"ca_file": str(ca_file.absolute())} if ca_file else None
    importer = Importer(options, state, _output_file(), proxy, tls)
    if options.config:
        asyncio.run(importer.add_file(options.config))
    elif server and len(server) == 1 and server[0].lower().startswith(("http://", "https://")):
        pairs = (line.partition(":") for line in header or ())
        headers = {key.strip(): value.strip() for key, _, value in pairs}
        asyncio.run(importer.add_one(Server(name, here, url=server[0], headers=headers)))
    elif header or ca_file:
        raise BadParameter("--header and --ca-file are for a URL")
    else:
        variables = {variable: f"${{env:{variable}}}" for variable in env or ()}
        asyncio.run(importer.add_one(Server(name, here, server or [], variables)))

    if importer.imported:
        granted = NewAgent(agent, level) if agent else None
        notes = list(importer.report(with_errors=False))
        policy = write_policy(importer.imported, prefix, granted, binary_types, notes)
        sys.stdout.buffer.write(policy.encode())
        sys.stdout.flush()
    # A single server with nothing to remark on is imported in silence.
    report = list(importer.report(with_errors=True))
    if config or report[1:]:
        print(*report, sep="\n", file=sys.stderr)
    raise Exit(int(importer.failed or not importer.imported))


def _output_file() -> Path | None:
    """Where the shell is writing the policy, which no server may be able to change."""
    path = Path("/proc/self/fd/1").resolve()
    return path if path.suffix.lower() in (".yaml", ".yml") else None
