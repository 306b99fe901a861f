"""Server-sent events, read as the HTML standard says."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator

from aiohttp import StreamReader

from maf_gateway.admission.scheduler import TimeSlice
from maf_gateway.admission.tickets import FREE_BYTES, current_ticket
from maf_gateway.bodies import TooLarge

_FIELDS = {b"event": "event", b"id": "id", b"retry": "retry"}
_CHUNK_BYTES = 2048
# A short event is longer as JSON.
_GROWTH = 2


class EventParser:
    """Works on bytes, so a chunk may end anywhere. Comments and unknown fields are dropped."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._at_start = True
        self._fields: dict[str, bytes] = {}
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[dict[str, bytes]]:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                yield from self._take(line)

    def _take(self, line: bytes) -> Iterator[dict[str, bytes]]:
        if self._at_start:
            line, self._at_start = line.removeprefix(b"\xef\xbb\xbf"), False
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
        elif name in _FIELDS:
            self._fields[_FIELDS[name]] = value.removeprefix(b" ")
        elif not line:
            if self._data:
                yield self._fields | {"data": b"\n".join(self._data)}
            self._fields, self._data = {}, []


async def read_events(
    stream: StreamReader, limit: int, reserve: Callable[[int], Awaitable[None]]
) -> AsyncGenerator[dict[str, bytes], None]:
    """`reserve` is given each further amount of the stream before that is parsed."""
    parser, size, reserved = EventParser(), 0, FREE_BYTES
    ticket = current_ticket()
    time_slice = TimeSlice(ticket.scheduler, ticket.owner)
    async for chunk in stream.iter_chunked(_CHUNK_BYTES):
        if (size := size + len(chunk)) > limit:
            raise TooLarge
        if size > reserved:
            await reserve(size * _GROWTH)
            reserved += size
        # Buffered events need no waiting, and would hold up other calls and the timeout.
        for event in parser.feed(chunk):
            yield event
            await time_slice.yield_if_over()
        await time_slice.yield_if_over()
