"""Keeps a session with each MCP server, and calls a tool there if it still matches its pin."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from dataclasses import dataclass, field

from maf_gateway import bodies
from maf_gateway import mcp_protocol as mcp
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.logs import log
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.exchange import Caller, failure
from maf_gateway.upstreams.mcp.pinning import pin_of, pin_of_text
from maf_gateway.upstreams.mcp.results import answer_of
from maf_gateway.upstreams.mcp.session import Session
from maf_gateway.upstreams.mcp.starting import Starter, StartFailed
from maf_gateway.upstreams.sandbox.local import LocalUpstream

LIST_TRUSTED_S = 10

_AFTER_FAILURE_S = 1
_AFTER_FAILED_STARTS_S = 30
_SWITCHED = (
    "The tool stopped at a question that it can ask in an older revision of MCP alone. The gateway "
    "will use that revision for the next call. To do so from the start, an operator can give the "
    "server 'stateless: false' in the policy."
)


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
    retired: Session | None = None
    needs_handshake: bool = False

    @property
    def open_session(self) -> Session | None:
        session = self.session
        if not (session and session.transport.is_open) or session is self.retired:
            return None
        must_switch = self.needs_handshake and session.is_stateless and session.is_idle
        return None if must_switch else session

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
        self.starter = Starter(http, local, decoder)
        self._servers: defaultdict[str, _Server] = defaultdict(_Server)

    async def session(self, policy: Policy, name: str) -> Session:
        """Raises Unavailable, which for a program that does not start is a StartFailed."""
        server = self._server(policy, name)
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
        tool, server = policy.mcp_servers[name], self._server(policy, name)
        if session := server.open_session:
            try:
                return await session.listing(policy, tool, method)
            except Unavailable:
                # It may hang, or have restarted in another revision. A new start ends its calls.
                may_restart = method == "tools/list" or not session.transport.is_one_stream
                if session.transport.is_open and not (may_restart and session.is_idle):
                    raise
                server.retired = session
        return await (await self.session(policy, name)).listing(policy, tool, method)

    async def send(
        self,
        policy: Policy,
        tool: Tool,
        pinned: McpTool,
        arguments: Json,
        meta: Mapping[str, str],
        caller: Caller,
    ) -> Answer:
        def call(session: Session) -> Awaitable[Answer]:
            listed = self._server(policy, pinned.server).lists[pinned.listed_by]
            definition = listed.definitions[pinned.name]
            return session.call(policy, tool, definition, arguments, meta, caller)

        return await self.if_pinned(policy, tool, pinned, call)

    async def if_pinned(
        self,
        policy: Policy,
        tool: Tool,
        pinned: McpTool,
        request: Callable[[Session], Awaitable[Answer]],
    ) -> Answer:
        """Makes `request` a second time only if the first had no effect and the session is new."""
        server, is_write = self._server(policy, pinned.server), tool.effect != "read"
        deadline = asyncio.get_running_loop().time() + tool.timeout_s
        for is_last in (False, True):
            try:
                async with asyncio.timeout_at(deadline):
                    await self.session(policy, pinned.server)
                    if not await self._matches(policy, pinned, 0 if is_write else LIST_TRUSTED_S):
                        return Answer(error=TransportError.CHANGED)
            except TimeoutError:
                return Answer(error=TransportError.UNREACHABLE, cause="its server is not ready")
            except Unavailable as error:
                return Answer(error=TransportError.UNREACHABLE, cause=str(error))
            reply = Answer(error=TransportError.UNREACHABLE)
            if session := server.open_session:
                reply = await request(session)
            may_repeat = reply.error is TransportError.UNREACHABLE
            if session and session.is_stateless and _tried_to_ask_on_a_stream(reply):
                server.needs_handshake, may_repeat, reply = True, not is_write, failure(_SWITCHED)
            if is_last or not may_repeat or (session and server.open_session is session):
                break
        size = len(reply.body)
        await current_ticket().reserve_to_decode(size, has_effect=is_write)
        return await bodies.work_on(size, answer_of, tool, reply, policy.limits.max_depth)

    async def matches_pin(self, policy: Policy, pinned: McpTool, *, fresh: bool) -> bool | None:
        """None if the server cannot be asked."""
        try:
            return await self._matches(policy, pinned, 0 if fresh else LIST_TRUSTED_S)
        except Unavailable:
            return None

    def is_missing(self, policy: Policy, pinned: McpTool) -> bool:
        """True if the server's latest list leaves it out, as opposed to changing it."""
        if pinned.kind == "instructions":
            return False
        listed = self._server(policy, pinned.server).lists.get(pinned.listed_by)
        return listed is not None and pinned.name not in listed.pins

    async def definitions(self, policy: Policy, name: str) -> dict[str, Json]:
        return (await self._listed(policy, name, "tools/list", 0)).definitions

    async def retire_unused(self, policy: Policy) -> None:
        in_use = {server.definition for server in policy.mcp_servers.values()}
        for definition in self._servers.keys() - in_use:
            await self._disconnect(self._servers.pop(definition))

    async def close(self) -> None:
        for server in list(self._servers.values()):
            await self._disconnect(server)

    def _server(self, policy: Policy, name: str) -> _Server:
        server = self._servers[policy.mcp_servers[name].definition]
        server.needs_handshake |= name in policy.mcp_handshakes
        return server

    async def _matches(self, policy: Policy, pinned: McpTool, max_age_s: float) -> bool:
        if pinned.kind == "resource" and not pinned.pin:
            return True
        if pinned.kind == "instructions":
            session = await self.session(policy, pinned.server)
            return pin_of_text(session.instructions) == pinned.pin
        found = await self._listed(policy, pinned.server, pinned.listed_by, max_age_s)
        # Resources come and go, and the server says so if one is gone.
        absent = pinned.pin if pinned.kind == "resource" else None
        return found.pins.get(pinned.name, absent) == pinned.pin

    async def _listed(self, policy: Policy, name: str, method: str, max_age_s: float) -> _List:
        server, since = self._server(policy, name), time.monotonic() - max_age_s
        if found := server.listed_since(method, since):
            return found
        # Calls that arrive together share one listing.
        async with server.listing:
            if not (found := server.listed_since(method, since)):
                server.require_rested()
                started = time.monotonic()
                try:
                    definitions = await self.listing(policy, name, method)
                    # A server that is starting or reloading may list nothing for a moment.
                    definitions = definitions or await self.listing(policy, name, method)
                except Unavailable as error:
                    if error is not server.failure:
                        server.note_failure(name, error)
                    raise
                pins = {key: pin_of(definition, method) for key, definition in definitions.items()}
                found = server.lists[method] = _List(definitions, pins, started)
                server.failure = None
        return found

    async def _start(self, policy: Policy, name: str, server: _Server) -> None:
        if server.session:
            await server.session.transport.close()
        server.session, server.retired, server.lists = None, None, {}
        try:
            server.session = await self.starter.start(
                policy, name, probe=not server.needs_handshake
            )
            server.failure, server.pause_s = None, 0
        except Unavailable as error:
            server.note_failure(name, error)

    async def _disconnect(self, server: _Server) -> None:
        if server.starting:
            server.starting.cancel()
            await asyncio.wait([server.starting])
        if server.session:
            await server.session.transport.close()


def _tried_to_ask_on_a_stream(reply: Answer) -> bool:
    """The Python SDK speaks the newest revision even for tools that were written for older ones."""
    match reply.value:
        case {"error": {"code": mcp.INVALID_REQUEST, "message": str(text)}}:
            return mcp.ELICIT in text
    return False
