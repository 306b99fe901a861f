"""Keeps a session with each MCP server, and calls a tool there if it still matches its pin."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from maf_gateway import bodies
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.logs import log
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Progress, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.results import answer_of
from maf_gateway.upstreams.mcp.session import Session, pin_of
from maf_gateway.upstreams.mcp.transports import HttpTransport, StdioTransport, Transport
from maf_gateway.upstreams.sandbox.local import LocalUpstream

LIST_TRUSTED_S = 10

_AFTER_FAILURE_S = 1


@dataclass
class _Server:
    session: Session | None = None
    definitions: dict[str, Json] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    listed_at: float = -math.inf
    failed_at: float = -math.inf
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def is_listed_since(self, since: float) -> bool:
        return self.listed_at >= since and bool(self.session and self.session.transport.is_open)


class McpUpstream:
    def __init__(self, http: HttpUpstream, local: LocalUpstream, decoder: Decoder) -> None:
        self._http = http
        self._local = local
        self._decoder = decoder
        self._servers: defaultdict[str, _Server] = defaultdict(_Server)
        self.stderr_tail = ""
        """The end of a failed stdio server's standard error: for `import mcp`, not for a log."""

    async def send(
        self,
        policy: Policy,
        tool: Tool,
        pinned: McpTool,
        arguments: Json,
        meta: Mapping[str, str],
        on_progress: Progress | None,
    ) -> Answer:
        try:
            async with asyncio.timeout(tool.timeout_s):
                matches = await self.matches_pin(policy, pinned, fresh=tool.effect != "read")
        except TimeoutError:
            matches = None
        server = self._servers[policy.mcp_servers[pinned.server].definition]
        if not (matches and server.session):
            return Answer(
                error=TransportError.CHANGED if matches is False else TransportError.UNREACHABLE
            )
        definition = server.definitions[pinned.name]
        reply = await server.session.call(policy, tool, definition, arguments, meta, on_progress)
        size = len(reply.body)
        await current_ticket().reserve_to_decode(size, has_effect=tool.effect != "read")
        return await bodies.work_on(size, answer_of, tool, reply, policy.limits.max_depth)

    async def matches_pin(self, policy: Policy, pinned: McpTool, *, fresh: bool) -> bool | None:
        """None if the server cannot be asked."""
        try:
            server = await self._listed(policy, pinned.server, 0 if fresh else LIST_TRUSTED_S)
        except Unavailable:
            return None
        return server.pins.get(pinned.name) == pinned.pin

    async def definitions(self, policy: Policy, name: str) -> dict[str, Json]:
        return (await self._listed(policy, name, 0)).definitions

    async def retire_unused(self, policy: Policy) -> None:
        in_use = {server.definition for server in policy.mcp_servers.values()}
        for definition in self._servers.keys() - in_use:
            await self._disconnect(self._servers.pop(definition))

    async def close(self) -> None:
        for server in self._servers.values():
            await self._disconnect(server)

    async def _listed(self, policy: Policy, name: str, max_age_s: float) -> _Server:
        tool, since = policy.mcp_servers[name], time.monotonic() - max_age_s
        server = self._servers[tool.definition]
        if server.is_listed_since(since):
            return server
        # Calls that arrive together share one listing.
        async with server.listing:
            if not server.is_listed_since(since):
                if time.monotonic() - server.failed_at < _AFTER_FAILURE_S:
                    raise Unavailable("it has just failed")
                try:
                    await self._list(policy, name, server)
                except Unavailable as error:
                    server.failed_at = time.monotonic()
                    log(logging.WARNING, "mcp_server_failed", server=name, cause=str(error))
                    raise
        return server

    async def _list(self, policy: Policy, name: str, server: _Server) -> None:
        tool, started = policy.mcp_servers[name], time.monotonic()
        definitions = None
        if (session := server.session) and session.transport.is_open:
            # It may have restarted, and now speak another revision.
            with suppress(Unavailable):
                definitions = await session.definitions(policy, tool)
        if definitions is None:
            await self._disconnect(server)
            server.session = await self._connect(policy, name)
            definitions = await server.session.definitions(policy, tool)
        server.definitions, server.listed_at = definitions, started
        server.pins = {name: pin_of(definition) for name, definition in definitions.items()}

    async def _connect(self, policy: Policy, name: str) -> Session:
        tool = policy.mcp_servers[name]
        transport: Transport = HttpTransport(self._http, name)
        try:
            if isinstance(tool.runs, Program):
                transport = StdioTransport(self._decoder)
                await transport.open(policy, tool, self._local.require_sandbox(policy))
            session = Session(transport)
            await session.handshake(policy, tool)
        except BaseException as error:
            await transport.close()
            self.stderr_tail = (
                transport.stderr_tail if isinstance(transport, StdioTransport) else ""
            )
            if isinstance(error, Refusal | OSError):
                raise Unavailable("its sandbox does not start; run: maf-gateway doctor") from None
            raise
        return session

    async def _disconnect(self, server: _Server) -> None:
        session, server.session = server.session, None
        if session:
            await session.transport.close()
