"""Adds a token to each request, since the conformance suite cannot send one."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from yarl import URL


@asynccontextmanager
async def forwarding(url: str, token: str) -> AsyncIterator[str]:
    """Works on bytes: an HTTP library would tidy the very headers that some scenarios test."""
    target = URL(url)

    async def serve(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        gateway, to_gateway = await asyncio.open_connection(target.host, target.port)
        await asyncio.gather(_requests(client, to_gateway, token), _replies(gateway, to_client))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield str(target.with_port(server.sockets[0].getsockname()[1]))


async def _requests(source: asyncio.StreamReader, sink: asyncio.StreamWriter, token: str) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await source.readuntil(b"\r\n\r\n")
            sink.write(head[:-2] + f"Authorization: Bearer {token}\r\n\r\n".encode())
            if length := re.search(rb"(?im)^content-length: *(\d+)", head):
                sink.write(await source.readexactly(int(length[1])))
            elif re.search(rb"(?im)^transfer-encoding: *chunked", head):
                size = None
                while size != 0:
                    line = await source.readuntil(b"\r\n")
                    size = int(line, 16)
                    sink.write(line + await source.readexactly(size + 2))
    sink.close()


async def _replies(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):
        while data := await source.read(2**16):
            sink.write(data)
    sink.close()
