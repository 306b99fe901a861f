"""Raw connections to the outbound proxy, for traffic that is not the gateway's own request."""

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
                writer.write(head_for(f"CONNECT {host} HTTP/1.1\r\nHost: {host}".encode(), proxy))
                if (status := status_of(await reader.readuntil(END))) // 100 != 2:
                    raise ProxyFailed.refused(status)
        stream, writer = (reader, writer), None
        return stream
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError, ValueError):
        raise ProxyFailed.unreachable() from None
    finally:
        if writer:
            writer.close()


def status_of(head: bytes) -> int:
    if not (found := _STATUS.match(head)):
        raise ValueError
    return int(found[1])


def head_for(lines: bytes, proxy: Address) -> bytes:
    return lines + "".join(f"\r\n{k}: {v}" for k, v in proxy.headers.items()).encode() + END


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
