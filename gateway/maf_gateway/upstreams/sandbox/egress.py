"""A sandbox's one way out: an HTTP proxy that connects to the listed hosts, and to no other."""

from __future__ import annotations

import asyncio
import logging
import math
import socket
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL

from maf_gateway.logs import log
from maf_gateway.outbound import tunnels
from maf_gateway.outbound.proxy import Address, Proxy, ProxyFailed
from maf_gateway.outbound.tunnels import END, Stream
from maf_gateway.upstreams.sandbox.chaining import forwarded

MAX_CONNECTIONS = 16

_CHUNK = 65536
_OF_THE_PROXY = (b"connection:", b"host:", b"proxy-")


class Egress:
    def __init__(self, tool: str, hosts: frozenset[tuple[str, int]], proxy: Proxy | None) -> None:
        self._tool = tool
        self._hosts = hosts
        self._connections: set[asyncio.Task[None]] = set()
        self.proxy = proxy
        self.reached: Counter[str] = Counter()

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
            url, head = _target(await reader.readuntil(END))
            if (url.raw_host, url.port) not in self._hosts:
                log(logging.WARNING, "egress_refused", tool=self._tool)
                writer.write(_refusal("403 Host not listed in policy"))
                return
            try:
                proxy = self.proxy.address_for(url) if self.proxy else None
                if proxy and head:
                    await self._forward(url, head, proxy, (reader, writer))
                else:
                    await self._join(url, head, proxy, (reader, writer))
            except ProxyFailed as failure:
                log(logging.WARNING, "egress_failed", tool=self._tool, cause=str(failure))
                writer.write(_refusal(f"502 Nothing was sent: {failure}"))

    async def _join(
        self, url: URL, head: bytes | None, proxy: Address | None, near: Stream
    ) -> None:
        """The far end is the host itself, so whatever the sandbox sends may pass."""
        reader, writer = near
        try:
            far_reader, far_writer = await (
                tunnels.connect(proxy, url)
                if proxy
                else asyncio.open_connection(url.raw_host, url.port)
            )
        except OSError:
            writer.write(_refusal("502 Host unreachable"))
            return
        self.reached[_name(url)] += 1
        if head is None:
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        else:
            far_writer.write(head)
        with closing(far_writer):
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async def _forward(self, url: URL, head: bytes, proxy: Address, near: Stream) -> None:
        """The far end is the outbound proxy, which gets this one request."""
        reader, writer = near
        try:
            head, length = forwarded(url, head, proxy)
        except ValueError:
            writer.write(_refusal("400 Use https, or a plain request with a Content-Length"))
            return
        far_reader, far_writer = await tunnels.connect(proxy, None)
        self.reached[_name(url)] += 1
        far_writer.write(head)
        sending = asyncio.create_task(_copy(reader, far_writer, length))
        try:
            reply = await far_reader.readuntil(END)
            if tunnels.status_of(reply) == 407:
                self.reached -= Counter([_name(url)])
                raise ProxyFailed.refused(407)
            writer.write(reply)
            await _pump(far_reader, writer)
        finally:
            sending.cancel()
            far_writer.close()


def _name(url: URL) -> str:
    return f"{url.raw_host}:{url.port}"


def _target(head: bytes) -> tuple[URL, bytes | None]:
    """Where a request goes and, unless it asks for a tunnel, the head that its host gets."""
    first, *fields = head.removesuffix(END).split(b"\r\n")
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
    await _copy(reader, writer, math.inf)
    with suppress(OSError):
        # TLS, which an https proxy speaks, cannot close one direction alone.
        if writer.can_write_eof():
            writer.write_eof()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, most: float) -> None:
    with suppress(OSError):
        while most and (data := await reader.read(int(min(most, _CHUNK)))):
            most -= len(data)
            writer.write(data)
            await writer.drain()
