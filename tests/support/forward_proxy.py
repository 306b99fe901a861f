"""A forward proxy that notes each request, and connects to nothing but loopback."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL


class ForwardProxy:
    def __init__(self):
        self.seen = []
        """The first line of each request, without its version."""
        self.authorizations = []
        self.answer = None
        """Bytes to send in place of forwarding."""

    @asynccontextmanager
    async def serving(self, tls=None):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        self.address = f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        with closing(self.server):
            yield self

    def refuse(self, status):
        self.answer = (
            f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()
        )

    async def _serve(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, target, version = first.split(" ")
            headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
            self.seen.append(f"{method} {target}")
            self.authorizations.append(headers.pop("proxy-authorization", None))
            if self.answer is not None:
                await reader.readexactly(int(headers.get("content-length", 0)))
                writer.write(self.answer)
                return
            url = URL(f"//{target}" if method == "CONNECT" else target, encoded=True)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", url.port)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                kept = "".join(
                    f"{k}: {v}\r\n" for k, v in (headers | {"connection": "close"}).items()
                )
                far_writer.write(f"{method} {url.raw_path_qs} {version}\r\n{kept}\r\n".encode())
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
