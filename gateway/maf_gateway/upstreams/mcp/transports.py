"""HTTP and stdio transports. Each sends a JSON-RPC message once; the Answer holds the reply."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Protocol

import msgspec

from maf_gateway import bodies, jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Progress, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.request import build_request
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.jail import Jail
from maf_gateway.upstreams.sandbox.launch import launch

_MAX_PROGRESS = 10**6
_STDERR_BYTES = 32 * 1024
_LAST_WORDS_S = 1
_SESSION = "Mcp-Session-Id"


class _Header(msgspec.Struct):
    """A reply is parsed by the call that it answers, within that call's memory."""

    id: int | str | None = None
    method: str | None = None


_read_header = msgspec.json.Decoder(_Header).decode


class Transport(Protocol):
    is_open: bool
    progress_handlers: dict[str, Progress]
    """By progress token."""

    async def send(
        self, policy: Policy, tool: Tool, message: Json, headers: Mapping[str, str]
    ) -> Answer:
        """`tool` gives the limits on time and size."""

    async def close(self) -> None: ...


async def _report_progress(transport: Transport, value: Json) -> None:
    """Forwards only small numbers: text, or a number as long as a phone's, would need a scan."""
    match value:
        case {"method": mcp.PROGRESS, "params": {"progressToken": str(token), **rest}}:
            numbers = {key: rest.get(key) for key in ("progress", "total")}
            small = {
                k: n
                for k, n in numbers.items()
                if isinstance(n, int | float) and abs(n) < _MAX_PROGRESS
            }
            if "progress" in small and (handler := transport.progress_handlers.get(token)):
                await handler({key: round(number, 4) for key, number in small.items()})


def _is_reply(value: Json, to: Json) -> bool:
    return isinstance(value, dict) and "method" not in value and value.get("id") == to.get("id")


class HttpTransport:
    def __init__(self, http: HttpUpstream, server: str) -> None:
        self._http = http
        self._server = server
        self._session: str | None = None
        self.is_open = True
        self.progress_handlers: dict[str, Progress] = {}

    async def send(
        self, policy: Policy, tool: Tool, message: Json, headers: Mapping[str, str]
    ) -> Answer:
        endpoint, replies = policy.mcp_servers[self._server].runs, []
        assert isinstance(endpoint, Endpoint)

        async def until_reply(event: Answer) -> bool:
            if _is_reply(event.value["data"], message):
                # The event's body comes along for its size, which sends large work to a thread.
                replies.append(Answer(200, event.body, value=event.value["data"]))
            await _report_progress(self, event.value["data"])
            return not replies

        request = build_request(endpoint, message)
        request.on_event, request.keeps_events = until_reply, False
        request.headers.update({"Accept": f"{media.JSON}, {media.EVENTS}", **headers})
        if self._session:
            request.headers[_SESSION] = self._session
        answer = await self._http.send(policy, tool, request)
        if answer.status == 404 and self._session:
            # The server has forgotten the session, and so did not run the call.
            self.is_open = False
            return Answer(error=TransportError.UNREACHABLE)
        if message["method"] == "initialize" and request.reply_headers:
            session = request.reply_headers.get(_SESSION, "")
            if not (session.isascii() and session.isprintable()):
                return Answer(answer.status, error=TransportError.UNREADABLE)
            self._session = session
        if answer.media_type == media.EVENTS:
            return replies[0] if replies else Answer(error=TransportError.CUT_OFF)
        return answer

    async def close(self) -> None:
        self.is_open = False


class StdioTransport:
    """The server runs in the sandbox, for as long as the transport is open."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._stack = AsyncExitStack()
        self._waiting: dict[int, asyncio.Future[bytes | None]] = {}
        self._stderr_tail = b""
        self.progress_handlers: dict[str, Progress] = {}
        self.is_open = False

    @property
    def stderr_tail(self) -> str:
        """The end of the server's standard error, which may hold anything: not for a log."""
        return self._stderr_tail.decode(errors="replace").strip()

    async def open(self, policy: Policy, server: Tool, jail: Jail) -> None:
        program = server.runs
        assert isinstance(program, Program)
        command = [parts[0] for parts in program.command]
        limit = max(tool.max_result_bytes for tool in policy.upstreams)
        self._egress = Egress(server.name, program.hosts, policy.outbound_proxy)
        launching = launch(jail, program, command, self._egress, limit=limit)
        self._sandbox = await self._stack.enter_async_context(launching)
        draining = asyncio.create_task(self._drain())
        readers = [draining, asyncio.create_task(self._read(policy, draining))]
        self._stack.push_async_callback(asyncio.wait, readers)
        for reader in readers:
            self._stack.callback(reader.cancel)
        self.is_open = True

    async def send(
        self, policy: Policy, tool: Tool, message: Json, headers: Mapping[str, str]
    ) -> Answer:
        if not self.is_open:
            return Answer(error=TransportError.UNREACHABLE)
        self._egress.proxy = policy.outbound_proxy  # The server outlasts a reload.
        if "id" not in message:
            self._write(message)
            return Answer(202)
        reply = self._waiting[message["id"]] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(tool.timeout_s):
                self._write(message)
                await self._sandbox.stdin.drain()
                found = await reply
        except TimeoutError:
            return Answer(error=TransportError.TIMEOUT)
        except ConnectionError:
            found = None
        finally:
            del self._waiting[message["id"]]
        if found is None:
            return Answer(error=TransportError.CUT_OFF)
        size, has_effect = len(found), tool.effect != "read"
        if size > tool.max_result_bytes or not await bodies.room_for_result(
            size, has_effect=has_effect
        ):
            return Answer(200, error=TransportError.TOO_LARGE)
        decode = self._decoder.decode
        return await bodies.work_on(size, decode, policy, tool, 200, found, media.JSON, "utf-8")

    async def close(self) -> None:
        self.is_open = False
        await self._stack.aclose()

    def _write(self, message: Json) -> None:
        self._sandbox.stdin.write(jsondata.encode(message) + b"\n")

    async def _read(self, policy: Policy, draining: asyncio.Task[None]) -> None:
        depth = policy.limits.max_depth
        try:
            # A line past the limit raises ValueError, and nothing after it can be trusted.
            with suppress(ConnectionError, ValueError):
                while line := await self._sandbox.stdout.readline():
                    with suppress(RecursionError, ValueError):
                        header = await bodies.work_on(len(line), _read_header, line)
                        self._take(header, line)
                        if header.method == mcp.PROGRESS:
                            note = await bodies.work_on(len(line), jsondata.parse, line, depth)
                            await _report_progress(self, note)
            self.is_open = False
            await asyncio.wait([draining], timeout=_LAST_WORDS_S)
        finally:
            self.is_open = False
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_result(None)

    def _take(self, header: _Header, line: bytes) -> None:
        if (number := header.id) is None:
            return
        if header.method is None:
            if (
                isinstance(number, int)
                and (reply := self._waiting.get(number))
                and not reply.done()
            ):
                reply.set_result(line)
        elif not self._sandbox.stdin.transport.get_write_buffer_size():
            error = mcp.ErrorData(code=mcp.METHOD_NOT_FOUND, message="Not supported")
            refusal = mcp.JSONRPCError(jsonrpc="2.0", id=number, error=error)
            pong = mcp.JSONRPCResponse(jsonrpc="2.0", id=number, result={})
            self._write(mcp.dump(pong if header.method == "ping" else refusal))

    async def _drain(self) -> None:
        while data := await self._sandbox.stderr.read(65536):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]
