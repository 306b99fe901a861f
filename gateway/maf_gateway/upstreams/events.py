"""Server-sent events, read as the HTML standard says."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterator

from aiohttp import StreamReader

from maf_gateway.bodies import TooLarge

_FIELDS = {b"event": "event", b"id": "id", b"retry": "retry"}
_EVENTS_A_TURN = 64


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


async def read_events(stream: StreamReader, limit: int) -> AsyncGenerator[dict[str, bytes], None]:
    parser, size, count = EventParser(), 0, 0
    async for chunk in stream.iter_any():
        if (size := size + len(chunk)) > limit:
            raise TooLarge
        for event in parser.feed(chunk):
            yield event
            # Buffered events need no waiting, and would hold up other calls and the timeout.
            if (count := count + 1) % _EVENTS_A_TURN == 0:
                await asyncio.sleep(0)
