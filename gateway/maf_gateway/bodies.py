"""Reading an HTTP body within a limit, and working on a large one off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from aiohttp import StreamReader

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Below this, a hop to a thread costs more than the wait that it spares other calls.
_LARGE_BYTES = 32 * 1024


class TooLarge(Exception):
    pass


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
