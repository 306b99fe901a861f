"""Keeps a session with each MCP server, and calls a tool there if it still matches its pin."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field

from maf_gateway import bodies
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.logs import log
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Progress, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.pinning import pin_of, pin_of_text
from maf_gateway.upstreams.mcp.results import answer_of
from maf_gateway.upstreams.mcp.session import Session
from maf_gateway.upstreams.mcp.starting import Starter, StartFailed
from maf_gateway.upstreams.mcp.transports import HttpTransport
from maf_gateway.upstreams.sandbox.local import LocalUpstream

LIST_TRUSTED_S = 10

_AFTER_FAILURE_S = 1
_AFTER_FAILED_STARTS_S = 30


@dataclass
class _List:
    definitions: dict[str, Json]
    pins: dict[str, str]
    listed_at: float


@dataclass
class _Server:
    session: Session | None = None
    lists: dict[str, _List] = field(default_factory=dict)
    """By the method that gives each."""
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)
    starting: asyncio.Task[None] | None = None
    failure: Unavailable | None = None
    pause_s: float = 0
    retry_at: float = -math.inf

    @property
    def open_session(self) -> Session | None:
        return self.session if self.session and self.session.transport.is_open else None

    def listed_since(self, method: str, since: float) -> _List | None:
        found = self.lists.get(method)
        return found if found and found.listed_at >= since and self.open_session else None

    def require_rested(self) -> None:
        if self.failure and time.monotonic() < self.retry_at:
            raise self.failure.with_traceback(None)

    def note_failure(self, name: str, error: Unavailable) -> None:
        """A program costs much to start, so one that keeps failing is tried less and less often."""
        is_program = isinstance(error, StartFailed)
        longest_s = _AFTER_FAILED_STARTS_S if is_program else _AFTER_FAILURE_S
        self.pause_s = min(max(2 * self.pause_s, _AFTER_FAILURE_S), longest_s)
        self.failure, self.retry_at = error, time.monotonic() + self.pause_s
        stderr = {"stderr": error.stderr} if isinstance(error, StartFailed) else {}
        log(logging.WARNING, "mcp_server_failed", server=name, cause=str(error), **stderr)


class McpUpstream:
    def __init__(self, http: HttpUpstream, local: LocalUpstream, decoder: Decoder) -> None:
        self._starter = Starter(http, local, decoder)
        self._servers: defaultdict[str, _Server] = defaultdict(_Server)

    async def session(self, policy: Policy, name: str) -> Session:
        """Raises Unavailable, which for a program that does not start is a StartFailed."""
        server = self._servers[policy.mcp_servers[name].definition]
        if not server.open_session:
            if not server.starting or server.starting.done():
                server.require_rested()
                # A start outlasts the call that caused it, whose own time may be shorter.
                server.starting = asyncio.create_task(
                    self._start(policy, name, server), context=Context()
                )
            await asyncio.wait([server.starting])
        if session := server.open_session:
            return session
        raise (server.failure or Unavailable("it has stopped")).with_traceback(None)

    async def listing(self, policy: Policy, name: str, method: str) -> dict[str, Json]:
        """A list such as `prompts/list`, which is empty if the server has none."""
        tool = policy.mcp_servers[name]
        server = self._servers[tool.definition]
        if session := server.open_session:
            # It may have restarted, and now speak another revision.
            with suppress(Unavailable):
                return await session.listing(policy, tool, method)
            if isinstance(session.transport, HttpTransport) or method == "tools/list":
                await session.transport.close()
        return await (await self.session(policy, name)).listing(policy, tool, method)

    async def request(
        self, policy: Policy, tool: Tool, name: str, method: str, params: Json
    ) -> Answer:
        """Sends a request such as `resources/read` to the server `name`, within `tool`'s limits."""
        try:
            async with asyncio.timeout(tool.timeout_s):
                session = await self.session(policy, name)
        except (TimeoutError, Unavailable):
            return Answer(error=TransportError.UNREACHABLE)
        return await session.request(policy, tool, method, params)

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
        definition = server.lists[pinned.listed_by].definitions[pinned.name]
        reply = await server.session.call(policy, tool, definition, arguments, meta, on_progress)
        size = len(reply.body)
        await current_ticket().reserve_to_decode(size, has_effect=tool.effect != "read")
        return await bodies.work_on(size, answer_of, tool, reply, policy.limits.max_depth)

    async def matches_pin(self, policy: Policy, pinned: McpTool, *, fresh: bool) -> bool | None:
        """None if the server cannot be asked."""
        if pinned.kind == "resource" and not pinned.pin:
            return True
        try:
            if pinned.kind == "instructions":
                session = await self.session(policy, pinned.server)
                return pin_of_text(session.instructions) == pinned.pin
            max_age_s = 0 if fresh else LIST_TRUSTED_S
            found = await self._listed(policy, pinned.server, pinned.listed_by, max_age_s)
        except Unavailable:
            return None
        # Resources come and go, and the server says so if one is gone.
        absent = pinned.pin if pinned.kind == "resource" else None
        return found.pins.get(pinned.name, absent) == pinned.pin

    async def definitions(self, policy: Policy, name: str) -> dict[str, Json]:
        return (await self._listed(policy, name, "tools/list", 0)).definitions

    async def retire_unused(self, policy: Policy) -> None:
        in_use = {server.definition for server in policy.mcp_servers.values()}
        for definition in self._servers.keys() - in_use:
            await self._disconnect(self._servers.pop(definition))

    async def close(self) -> None:
        for server in list(self._servers.values()):
            await self._disconnect(server)

    async def _listed(self, policy: Policy, name: str, method: str, max_age_s: float) -> _List:
        tool, since = policy.mcp_servers[name], time.monotonic() - max_age_s
        server = self._servers[tool.definition]
        if found := server.listed_since(method, since):
            return found
        # Calls that arrive together share one listing.
        async with server.listing:
            if not (found := server.listed_since(method, since)):
                server.require_rested()
                started = time.monotonic()
                try:
                    definitions = await self.listing(policy, name, method)
                except Unavailable as error:
                    if error is not server.failure:
                        server.note_failure(name, error)
                    raise
                pins = {key: pin_of(definition, method) for key, definition in definitions.items()}
                found = server.lists[method] = _List(definitions, pins, started)
        return found

    async def _start(self, policy: Policy, name: str, server: _Server) -> None:
        if server.session:
            await server.session.transport.close()
        server.session, server.lists = None, {}
        try:
            server.session = await self._starter.start(policy, name)
            server.failure, server.pause_s = None, 0
        except Unavailable as error:
            server.note_failure(name, error)

    async def _disconnect(self, server: _Server) -> None:
        if server.starting:
            server.starting.cancel()
            await asyncio.wait([server.starting])
        if server.session:
            await server.session.transport.close()
