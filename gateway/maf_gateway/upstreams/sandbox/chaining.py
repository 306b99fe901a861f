"""Passes a sandbox's requests on to the outbound proxy, which may reach more hosts than it may."""

from __future__ import annotations

import asyncio
import re
import ssl
from functools import cache

from yarl import URL

from maf_gateway.outbound.proxy import Address, ProxyFailed

END = b"\r\n\r\n"

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CONNECT_S = 30
_START = re.compile(rb"([A-Z-]+) (/[!-~]*) (HTTP/1\.[01])")
_FIELD = re.compile(rb"([!#$%&'*+.^_`|~0-9A-Za-z-]+):([^\r\n\0]*)")
_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")


async def connect(proxy: Address, tunnel_to: URL | None) -> Stream:
    """A connection to the proxy, or a tunnel through it. Raises ProxyFailed."""
    tls, writer = _tls() if proxy.url.scheme == "https" else None, None
    try:
        async with asyncio.timeout(_CONNECT_S):
            reader, writer = await asyncio.open_connection(
                proxy.url.raw_host, proxy.url.port, ssl=tls
            )
            if tunnel_to:
                host = f"{tunnel_to.host_subcomponent}:{tunnel_to.port}"
                writer.write(_head(f"CONNECT {host} HTTP/1.1\r\nHost: {host}".encode(), proxy))
                if (status := status_of(await reader.readuntil(END))) // 100 != 2:
                    raise ProxyFailed.refused(status)
        stream, writer = (reader, writer), None
        return stream
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError, ValueError):
        raise ProxyFailed.unreachable() from None
    finally:
        if writer:
            writer.close()


def forwarded(url: URL, head: bytes, proxy: Address) -> tuple[bytes, int]:
    """The head for the proxy, and how many bytes of body may follow it.

    Raises ValueError unless the request's end is certain, since what follows it could name any
    host. A request that the proxy would answer with its own headers would show the password.
    """
    first, *lines = head.removesuffix(END).split(b"\r\n")
    start, lengths = _START.fullmatch(first), []
    if not start or start[1] == b"TRACE":
        raise ValueError
    for line in lines:
        field = _FIELD.fullmatch(line)
        if not field or field[1].lower() in (b"max-forwards", b"transfer-encoding", b"upgrade"):
            raise ValueError
        if field[1].lower() == b"content-length":
            lengths.append(field[2].strip())
    if len(lengths) > 1 or not all(map(bytes.isdigit, lengths)):
        raise ValueError
    target = f"http://{url.host_port_subcomponent}".encode() + start[2]
    first = b" ".join([start[1], target, start[3]])
    return _head(b"\r\n".join([first, *lines]), proxy), int(lengths[0]) if lengths else 0


def status_of(head: bytes) -> int:
    if not (found := _STATUS.match(head)):
        raise ValueError
    return int(found[1])


def _head(lines: bytes, proxy: Address) -> bytes:
    return lines + "".join(f"\r\n{k}: {v}" for k, v in proxy.headers.items()).encode() + END


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
