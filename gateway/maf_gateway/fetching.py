"""Fetches a small JSON document that the gateway itself needs, such as keys or an access token."""

from __future__ import annotations

import ssl
from collections.abc import Mapping

import aiohttp
from yarl import URL

from maf_gateway import bodies, jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.outbound.client import Client
from maf_gateway.outbound.proxy import Proxy

TIMEOUT_S = 5

_MAX_BYTES = 2**20
_MAX_DEPTH = 16


class Refused(Unavailable):
    def __init__(self, status: int) -> None:
        super().__init__(f"it answered {status}")
        self.status = status


async def fetch_object(
    url: str,
    headers: Mapping[str, str],
    tls: ssl.SSLContext | None,
    proxy: Proxy | None,
    form: Mapping[str, str] | None = None,
) -> dict[str, Json]:
    client = Client()
    try:
        async with client.request(
            "GET" if form is None else "POST",
            URL(url),
            proxy=proxy,
            headers=headers,
            data=form,
            tls=tls,
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        ) as response:
            if response.status != 200:
                raise Refused(response.status)
            found = jsondata.parse(
                await bodies.read_at_most(response.content, _MAX_BYTES), _MAX_DEPTH
            )
    except (aiohttp.ClientError, bodies.TooLarge, OSError, ValueError) as error:
        raise Unavailable(type(error).__name__) from None
    finally:
        await client.close()
    if not isinstance(found, dict):
        raise Unavailable("it did not answer with a JSON object")
    return found
