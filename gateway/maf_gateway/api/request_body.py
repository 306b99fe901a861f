"""Reads a request's body, once its sender is known, within its limits and the memory budget."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib
from functools import cache

import msgspec
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from maf_gateway import bodies
from maf_gateway.admission.tickets import FREE_BYTES, current_ticket
from maf_gateway.bodies import Body, parse_body
from maf_gateway.errors import Code, Refusal

BODY_TIMEOUT_S = 30

_COMPRESSED = ("gzip", "deflate", "br", "zstd")


class JsonBody:
    __slots__ = ("_data", "_limits", "_request")

    def __init__(self, request: web.Request, limits: bodies.Limits) -> None:
        self._request, self._limits = request, limits
        self._data: bytes | None = None

    async def parsed(self) -> Body:
        data, self._data = self._data, None
        return await parse_body(data or await self._read(), self._limits)

    async def text_of(self, member: str) -> str | None:
        """Skips the other members without building their values. None unless it is a string."""
        data = self._data = self._data or await self._read()
        try:
            found = await bodies.work_on(len(data), _decoder_of(member).decode, data)
        except (RecursionError, ValueError):
            return None
        return str(getattr(found, member))

    async def _read(self) -> bytes:
        """An empty body is taken for an empty object."""
        data = await read_bytes(self._request, self._limits.max_request_bytes)
        return data.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"


@cache
def _decoder_of(member: str) -> msgspec.json.Decoder[msgspec.Struct]:
    return msgspec.json.Decoder(msgspec.defstruct("Member", [(member, str)]))


def declared_size(request: web.Request) -> int | None:
    if hdrs.CONTENT_ENCODING in request.headers and _encoding(request) in _COMPRESSED:
        return None
    content = request.content
    return content.total_bytes if content.is_eof() else request.content_length


async def read_bytes(request: web.Request, limit: int) -> bytes:
    content, ticket = request.content, current_ticket()
    try:
        if content.is_eof() and content.total_bytes <= FREE_BYTES:
            data = await bodies.read_at_most(content, limit)
        elif (request.content_length or 0) > limit:
            raise bodies.TooLarge
        else:
            with ticket.interruptible():
                async with asyncio.timeout(BODY_TIMEOUT_S):
                    size = request.content_length
                    data = await bodies.read_at_most(content, limit, ticket.reserve, size)
        if data and hdrs.CONTENT_ENCODING in request.headers and _encoding(request) in _COMPRESSED:
            await ticket.reserve(limit)
            data = await bodies.work_on(limit, _inflate, data, _encoding(request), limit)
            ticket.hold_only(len(data))
    except bodies.TooLarge:
        raise Refusal(Code.ERR723, f"The body is over {limit} bytes.") from None
    except (EOFError, OSError, HttpProcessingError, web.RequestPayloadError, zlib.error):
        raise Refusal(Code.ERR721, "The body did not arrive whole.") from None
    return data


def _encoding(request: web.Request) -> str:
    return request.headers[hdrs.CONTENT_ENCODING].strip().lower()


def _inflate(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "gzip":
        inflated = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    elif encoding == "deflate":
        # Some clients leave out the zlib header that RFC 9110 asks for.
        inflater = zlib.decompressobj(zlib.MAX_WBITS if data[0] & 0xF == 8 else -zlib.MAX_WBITS)
        inflated = inflater.decompress(data, limit + 1)
        if not inflater.eof and len(inflated) <= limit:
            raise EOFError
    else:
        raise Refusal(Code.ERR721, "Compress a body with gzip or deflate, or not at all.")
    if len(inflated) > limit:
        raise bodies.TooLarge
    return inflated
