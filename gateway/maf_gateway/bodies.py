"""Reads and parses a body within its limits, and works on a large one off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from aiohttp import StreamReader

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Below this, a hop to a thread costs more than the wait that it spares other calls.
_LARGE_BYTES = 32 * 1024


class TooLarge(Exception):
    pass


class Body(NamedTuple):
    value: jsondata.Json
    size: int


class Limits(Protocol):
    @property
    def max_request_bytes(self) -> int: ...

    @property
    def max_depth(self) -> int: ...


async def parse_body(data: bytes, limits: Limits) -> Body:
    if len(data) > limits.max_request_bytes:
        raise Refusal(Code.ERR723, f"The body is over {limits.max_request_bytes} bytes.")
    try:
        value = await work_on(len(data), jsondata.parse, data, limits.max_depth)
    except jsondata.TooDeep:
        raise Refusal(Code.ERR723, f"The body nests over {limits.max_depth} levels.") from None
    except jsondata.NotJson as error:
        raise Refusal(Code.ERR721, f"The body must be JSON in UTF-8. {error}.") from None
    return Body(value, len(data))


async def read_at_most(stream: StreamReader, limit: int) -> bytes:
    """Count decoded bytes while reading, since a compressed body declares no useful length."""
    chunks = []
    size = 0
    while not stream.at_eof():
        chunk = await stream.readany()
        size += len(chunk)
        if size > limit:
            raise TooLarge
        chunks.append(chunk)
    if error := stream.exception():
        raise error
    return b"".join(chunks)


async def work_on(size: int, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Run `work`, which takes time in step with `size` bytes, without stalling other calls."""
    if size < _LARGE_BYTES:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
