"""The gateway's HTTP client. It keeps no cookie, follows no redirect, and ignores `HTTP_PROXY`."""

from __future__ import annotations

import ssl
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from maf_gateway.outbound.proxy import Proxy, ProxyFailed

MAX_HEADER_BYTES = 64 * 1024

_READ_AHEAD_BYTES = 32 * 1024
_NO_LIMIT = aiohttp.ClientTimeout()


class Client:
    def __init__(
        self,
        idle_s: float = 15,
        headers: Mapping[str, str] | None = None,
        middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    ) -> None:
        session = partial(
            aiohttp.ClientSession,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers,
            middlewares=middlewares,
            read_bufsize=_READ_AHEAD_BYTES,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        self._pooled = session(connector=_Connector(limit=0, keepalive_timeout=idle_s))
        self._unpooled = session(connector=_Connector(limit=0, force_close=True))

    def request(
        self,
        method: str,
        url: URL,
        *,
        proxy: Proxy | None,
        headers: Mapping[str, str],
        data: Any = None,
        tls: ssl.SSLContext | None = None,
        timeout: aiohttp.ClientTimeout = _NO_LIMIT,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """`proxy` is the policy's. Raises ProxyFailed, and never goes round a proxy that fails."""
        session = self._pooled
        through: dict[str, Any] = {}
        if proxy and (address := proxy.address_for(url)):
            if url.scheme == "https":
                # These go with the CONNECT alone. The request's own headers pass the proxy unread.
                through = {"proxy": address.url, "proxy_headers": address.headers}
            else:
                through = {"proxy": address.url, "raise_for_status": _require_passed}
                if address.authorization:
                    # Some proxies remove the header from a connection's first request alone.
                    session, headers = self._unpooled, CIMultiDict(headers)
                    headers.update(address.headers)
        return session.request(
            method,
            url,
            headers=headers,
            data=data,
            ssl=tls or True,
            timeout=timeout,
            allow_redirects=False,
            **through,
        )

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


class _Connector(aiohttp.TCPConnector):
    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        """aiohttp reports a failed CONNECT with the errors of a request that was under way."""
        try:
            return await super().connect(req, *args, **options)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if req.proxy is None:
                raise
            if isinstance(error, aiohttp.ClientHttpProxyError):
                raise ProxyFailed.refused(error.status) from None
            if isinstance(error, aiohttp.ClientSSLError):
                raise ProxyFailed("TLS failed on the way through the outbound proxy") from None
            raise ProxyFailed.unreachable() from None


async def _require_passed(response: aiohttp.ClientResponse) -> None:
    """Any other status proves nothing: a proxy sends 502 or 504 after it has forwarded, too."""
    if response.status == 407:
        response.close()
        raise ProxyFailed.refused(response.status)
