"""A port's connections: how many there may be, how much each may buffer, and how slow it may be."""

from __future__ import annotations

import asyncio
import itertools
import resource
from collections import defaultdict
from collections.abc import Callable
from typing import cast

from aiohttp import StreamReader, web

from maf_gateway import jsondata
from maf_gateway.admission.scheduler import Scheduler
from maf_gateway.admission.tickets import Ticket
from maf_gateway.api import wire
from maf_gateway.audit.record import new_id
from maf_gateway.errors import Code, Refusal

READ_BYTES = 16 * 1024
MAX_HEAD_BYTES = 32 * 1024
MAX_UNHANDLED_BYTES = 2 * MAX_HEAD_BYTES
"""The start of a body can arrive before its request has a handler."""
HEAD_TIMEOUT_S = 30
WRITE_TIMEOUT_S = 10
MIN_BYTES_WRITTEN = 64 * 1024
"""A client that takes less of its reply within WRITE_TIMEOUT_S is cut off."""

_SWEEP_S = 1
# The rest of the file descriptors are for upstreams, the stores and the other port.
_SHARE_OF_DESCRIPTORS = 0.4


class Connections:
    """A full port closes an idle connection of whoever has the most, so anyone can still get in."""

    def __init__(
        self,
        parser: Callable[[], asyncio.Protocol],
        wanted: Callable[[], int],
        scheduler: Scheduler,
    ) -> None:
        self._parser, self._wanted, self.scheduler = parser, wanted, scheduler
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = int(descriptors * _SHARE_OF_DESCRIPTORS) if descriptors > 0 else 2**31
        self._by_owner: defaultdict[str, dict[Connection, None]] = defaultdict(dict)
        self._count = 0
        self.buffer = memoryview(bytearray(READ_BYTES))

    def accept(self) -> Connection:
        return Connection(self, self._parser())

    def add(self, connection: Connection) -> None:
        self._by_owner[connection.owner][connection] = None
        self._count += 1
        if self._count > min(self._wanted(), self._most):
            crowd = max(self._by_owner.values(), key=len)
            oldest = next((other for other in crowd if other.ticket is None), next(iter(crowd)))
            self.remove(oldest)
            oldest.transport.abort()

    def remove(self, connection: Connection) -> bool:
        crowd = self._by_owner[connection.owner]
        if was_open := connection in crowd:
            del crowd[connection]
            self._count -= 1
        return was_open

    async def cut_off_slow_ones(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            for connection in list(itertools.chain.from_iterable(self._by_owner.values())):
                if connection.is_too_slow(_SWEEP_S):
                    connection.transport.abort()


class Connection(asyncio.BufferedProtocol):
    """Sits between a socket and aiohttp's parser.

    Reads are small, because aiohttp buffers all that a read brings before it can pause the socket.
    """

    transport: asyncio.Transport

    def __init__(self, port: Connections, parser: asyncio.Protocol) -> None:
        self._port, self._parser = port, parser
        self.owner = ""
        self.ticket: Ticket | None = None
        self._body: StreamReader | None = None
        self._head_bytes = 0
        """What has arrived of requests that no handler has yet."""
        self._head_s = self._unread_s = 0.0
        self._unread = 0

    def begin(self, ticket: Ticket, request: web.Request) -> bool:
        """False if the request's line and headers are past the limit."""
        # An earlier request's reads may have brought the start of this one.
        may_be_large = self._head_bytes > MAX_HEAD_BYTES - READ_BYTES
        self.ticket, self._body, self._head_bytes, self._head_s = ticket, request.content, 0, 0
        if ticket.owner != self.owner and self._port.remove(self):
            self.owner = ticket.owner
            self._port.add(self)
        return not (may_be_large and _head_size(request) > MAX_HEAD_BYTES)

    def is_too_slow(self, seconds_passed: float) -> bool:
        if self._head_bytes and self.ticket is None:
            self._head_s += seconds_passed
        unread = self.transport.get_write_buffer_size()
        is_progress = not unread or abs(self._unread - unread) >= MIN_BYTES_WRITTEN
        if is_progress:
            self._unread, self._unread_s = unread, 0
        else:
            self._unread_s += seconds_passed
        return self._head_s > HEAD_TIMEOUT_S or self._unread_s > WRITE_TIMEOUT_S

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser.connection_made(transport)
        self._port.add(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._port.buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._body is None or self._body.is_eof():
            if self._head_bytes > MAX_UNHANDLED_BYTES:
                if self.ticket is None and not self.transport.get_write_buffer_size():
                    self.transport.write(_raw_problem(head_too_large()))
                self.transport.abort()
                return
            self._head_bytes += nbytes
        else:
            self._port.scheduler.count_upload(self.owner, nbytes)
        self._parser.data_received(bytes(self._port.buffer[:nbytes]))

    def eof_received(self) -> bool | None:
        return self._parser.eof_received()

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._unread_s = 0
        self._parser.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._port.remove(self)
        self._parser.connection_lost(exc)
        if self.ticket:
            self.ticket.leave()


def head_too_large() -> Refusal:
    detail = f"The request's URL and headers, with its token, are over {MAX_HEAD_BYTES} bytes."
    return Refusal(Code.ERR723, detail)


def _head_size(request: web.Request) -> int:
    return len(request.raw_path) + sum(len(name) + len(text) for name, text in request.raw_headers)


def _raw_problem(refusal: Refusal) -> bytes:
    """For a request that aiohttp has not parsed, and so cannot answer."""
    body = jsondata.encode(wire.problem_document(refusal, new_id()))
    head = (
        f"HTTP/1.1 {refusal.code.status} {refusal.code.title}\r\nConnection: close\r\n"
        f"Content-Type: application/problem+json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
