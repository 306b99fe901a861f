"""Reads and parses a body within its limits and the memory budget, a large one in a thread."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from aiohttp import StreamReader

from maf_gateway import jsondata
from maf_gateway.admission.tickets import FREE_BYTES, OutOfMemory, current_ticket
from maf_gateway.errors import Code, Refusal

_P = ParamSpec("_P")
_T = TypeVar("_T")

_ALWAYS_INLINE_BYTES = 4096

# A request is held as text, masked, and as it is sent on. Each JSON value adds Python's overhead.
_COPIES = 5
_BYTES_A_CONTAINER = 160
_BYTES_A_VALUE = 64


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
    await reserve_to_parse(data)
    try:
        value = await work_on(len(data), jsondata.parse, data, limits.max_depth)
    except jsondata.TooDeep:
        raise Refusal(Code.ERR723, f"The body nests over {limits.max_depth} levels.") from None
    except jsondata.NotJson as error:
        raise Refusal(Code.ERR721, f"The body must be JSON in UTF-8. {error}.") from None
    return Body(value, len(data))


async def reserve_to_parse(data: bytes, separators: bytes = b",:") -> None:
    """A request stays in memory for as long as its call waits, so the estimate is a close one."""
    if len(data) > FREE_BYTES:
        size, ticket = await work_on(len(data), _parsed_size, data, separators), current_ticket()
        with ticket.interruptible():
            await ticket.reserve(size)


def _parsed_size(data: bytes, separators: bytes) -> int:
    containers = jsondata.count(data, b"[") + jsondata.count(data, b"{")
    values = sum(jsondata.count(data, bytes([separator])) for separator in separators)
    return len(data) * _COPIES + containers * _BYTES_A_CONTAINER + values * _BYTES_A_VALUE


async def read_at_most(
    stream: StreamReader,
    limit: int,
    reserve: Callable[[int], Awaitable[None]] | None = None,
    expected: int | None = None,
) -> bytes:
    """Counts bytes while reading, since a compressed or chunked body declares no useful length."""
    chunks = []
    size, reserved = 0, FREE_BYTES
    while not stream.at_eof():
        chunk = await stream.readany()
        size += len(chunk)
        if size > limit:
            raise TooLarge
        if size > reserved and reserve:
            wanted = min(expected if expected and expected >= size else 2 * size, limit)
            await reserve(wanted - reserved)
            reserved = wanted
        chunks.append(chunk)
    if error := stream.exception():
        raise error
    return b"".join(chunks)


async def room_for_result(size: int, *, has_effect: bool) -> bool:
    """For a result that has arrived whole. A read that finds no room is refused."""
    ticket = current_ticket()
    try:
        if size > FREE_BYTES:
            await ticket.reserve_for_result(size, has_effect=has_effect)
            await ticket.reserve_to_decode(size, has_effect=has_effect)
    except OutOfMemory:
        if not has_effect:
            raise
        return False
    return True


async def work_on(size: int, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Run `work`, which takes time in step with `size` bytes, without stalling other calls."""
    if size < _ALWAYS_INLINE_BYTES:
        return work(*args, **kwargs)
    ticket = current_ticket()
    if ticket.scheduler is None:
        return await asyncio.to_thread(work, *args, **kwargs)
    if size < ticket.scheduler.inline_bytes:
        return work(*args, **kwargs)
    with ticket.uninterrupted():
        return await ticket.scheduler.in_thread(ticket.owner, size, partial(work, *args, **kwargs))
