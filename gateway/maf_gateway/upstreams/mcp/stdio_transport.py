"""MCP's stdio transport."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress

import msgspec

from maf_gateway import bodies, jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.mcp.transport import Transport
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.jail import Jail
from maf_gateway.upstreams.sandbox.launch import launch

_MAX_UNREAD_BYTES = 16 * 2**20
_STDERR_BYTES = 32 * 1024
_LAST_WORDS_S = 1


class _Header(msgspec.Struct):
    """A reply is parsed by the call that it answers, within that call's memory."""

    id: int | str | None = None
    method: str | None = None


_read_header = msgspec.json.Decoder(_Header).decode


class StdioTransport(Transport):
    """The server runs in the sandbox, for as long as the transport is open."""

    is_one_stream = True

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._stack = AsyncExitStack()
        self._waiting: dict[int, asyncio.Future[bytes | None]] = {}
        self._stderr_tail = b""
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
        readers = [draining, asyncio.create_task(self._read(policy, server, draining))]
        self._stack.push_async_callback(asyncio.wait, readers)
        for reader in readers:
            self._stack.callback(reader.cancel)
        self.is_open = True

    async def send(
        self,
        policy: Policy,
        tool: Tool,
        message: Json,
        headers: Mapping[str, str],
        extra_s: float = 0,
    ) -> Answer:
        if not self.is_open:
            return Answer(error=TransportError.UNREACHABLE)
        self._egress.proxy = policy.outbound_proxy  # The server outlasts a reload.
        reply = self._waiting[message["id"]] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(tool.timeout_s + extra_s):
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

    def post(self, message: Json) -> None:
        stdin = self._sandbox.stdin
        if not stdin.is_closing() and stdin.transport.get_write_buffer_size() < _MAX_UNREAD_BYTES:
            self._write(message)

    async def begin(self, policy: Policy, server: Tool, version: str, ready: Json) -> None:
        self.post(ready)

    async def close(self) -> None:
        self.is_open = False
        await self._stack.aclose()

    def _write(self, message: Json) -> None:
        self._sandbox.stdin.write(jsondata.encode(message) + b"\n")

    async def _read(self, policy: Policy, server: Tool, draining: asyncio.Task[None]) -> None:
        try:
            # A line past the limit raises ValueError, and nothing after it can be trusted.
            with suppress(ConnectionError, ValueError):
                while line := await self._sandbox.stdout.readline():
                    with suppress(RecursionError, ValueError):
                        await self._take(policy, server, line)
            self.is_open = False
            await asyncio.wait([draining], timeout=_LAST_WORDS_S)
        finally:
            self.is_open = False
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_result(None)

    async def _take(self, policy: Policy, server: Tool, line: bytes) -> None:
        header = await bodies.work_on(len(line), _read_header, line)
        if header.method is None:
            reply = self._waiting.get(header.id) if isinstance(header.id, int) else None
            if reply and not reply.done():
                reply.set_result(line)
            else:
                await self.on_message({"id": header.id}, None)
        elif header.id is not None or header.method in (mcp.PROGRESS, mcp.CANCELLED):
            found = await bodies.work_on(
                len(line), self._decoder.decode, policy, server, 200, line, media.JSON, "utf-8"
            )
            await self.on_message(found.value, None)

    async def _drain(self) -> None:
        while data := await self._sandbox.stderr.read(65536):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]
