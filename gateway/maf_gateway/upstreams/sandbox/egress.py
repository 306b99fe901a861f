"""A sandbox's one way out: an HTTP proxy that connects to the listed hosts, and to no other."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL

from maf_gateway.logs import log

MAX_CONNECTIONS = 16

_CHUNK = 65536
_OF_THE_PROXY = (b"connection:", b"host:", b"proxy-")


class Egress:
    def __init__(self, tool: str, hosts: frozenset[tuple[str, int]]) -> None:
        self._tool = tool
        self._hosts = hosts
        self._connections: set[asyncio.Task[None]] = set()
        self.reached: set[str] = set()

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """The listener is in the sandbox's network. Leaving cuts every connection."""
        server = await asyncio.start_server(self._accept, sock=listener)
        try:
            yield
        finally:
            server.close()
            self._hosts = frozenset()
            for connection in self._connections:
                connection.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            writer.close()
            return
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        unreadable = (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ValueError)
        with closing(writer), suppress(OSError, *unreadable):
            url, head = _target(await reader.readuntil(b"\r\n\r\n"))
            if (url.raw_host, url.port) not in self._hosts:
                log(logging.WARNING, "egress_refused", tool=self._tool)
                writer.write(_refusal("403 Host not listed in policy"))
                return
            try:
                far_reader, far_writer = await asyncio.open_connection(url.raw_host, url.port)
            except OSError:
                writer.write(_refusal("502 Host unreachable"))
                return
            self.reached.add(f"{url.raw_host}:{url.port}")
            if head is None:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                far_writer.write(head)
            with closing(far_writer):
                await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


def _target(head: bytes) -> tuple[URL, bytes | None]:
    """Where a request goes and, unless it asks for a tunnel, the head that its host gets."""
    first, *fields = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = first.decode("ascii").split(" ")
    if method == "CONNECT":
        return URL(f"https://{target}"), None
    url = URL(target, encoded=True)
    start = f"{method} {url.raw_path_qs} {version}\r\nHost: {url.host_port_subcomponent}"
    kept = [field for field in fields if not field.lower().startswith(_OF_THE_PROXY)]
    # The connection now leads to this host, so the next request needs a new one.
    return url, b"\r\n".join([start.encode(), *kept, b"Connection: close\r\n\r\n"])


def _refusal(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()
