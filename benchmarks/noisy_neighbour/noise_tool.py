"""The tool that the noisy agent calls. Its answers are built once, so that it costs little CPU."""

from __future__ import annotations

import asyncio
import itertools
import string
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

MIB = 2**20


def empty_objects(size: int) -> bytes:
    return b'{"items":[%s{}]}' % (b"{}," * (size // 3 - 5))


def emails(count: int) -> list[bytes]:
    """All differ, and are short, so that 640,000 fit into a result."""
    names = itertools.product(string.ascii_lowercase.encode(), repeat=5)
    return [b'"%s@x.io"' % bytes(name) for name in itertools.islice(names, count)]


@asynccontextmanager
async def serving() -> AsyncIterator[str]:
    row = b'{"id":%d,"sku":"SKU-1","tags":["a","b"],"size":{"w":2,"h":3}}'
    bodies = {
        "/small": b"{}",
        "/rows": b"[%s]" % b",".join(row % number for number in range(7 * MIB // 65)),
        "/objects": empty_objects(7 * MIB),
        "/blob": b'"%s"' % (b"a" * (8 * MIB - 2)),
        "/events": b"data: 1\n\n" * (6 * MIB // 9),
        **{f"/emails/{count}": b"[%s]" % b",".join(emails(count)) for count in (80_000, 640_000)},
    }

    async def answer(request: web.Request) -> web.StreamResponse:
        await request.read()
        if request.path == "/hung":
            await asyncio.Future()
        kind = "text/event-stream" if request.path == "/events" else "application/json"
        return web.Response(body=bodies[request.path], content_type=kind)

    app = web.Application(client_max_size=2 * MIB)
    app.router.add_post("/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
