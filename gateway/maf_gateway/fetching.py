"""Fetches a small JSON document that the gateway itself needs, such as keys or an access token."""

from __future__ import annotations

import ssl
from collections.abc import Mapping

import aiohttp

from maf_gateway import bodies, jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json

TIMEOUT_S = 5

_MAX_BYTES = 2**20
_MAX_DEPTH = 16


async def fetch_object(
    url: str,
    headers: Mapping[str, str],
    tls: ssl.SSLContext | None,
    form: Mapping[str, str] | None = None,
) -> dict[str, Json]:
    try:
        async with aiohttp.request(
            "GET" if form is None else "POST",
            url,
            headers=headers,
            data=form,
            ssl=tls or True,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        ) as response:
            if response.status != 200:
                raise Unavailable(f"it answered {response.status}")
            found = jsondata.parse(
                await bodies.read_at_most(response.content, _MAX_BYTES), _MAX_DEPTH
            )
    except (aiohttp.ClientError, bodies.TooLarge, OSError, ValueError) as error:
        raise Unavailable(type(error).__name__) from None
    if not isinstance(found, dict):
        raise Unavailable("it did not answer with a JSON object")
    return found
