"""The tool under the chaos test. It ignores idempotency keys, and counts every effect."""

from __future__ import annotations

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

_DROP_BEFORE = 0.005
_DROP_AFTER = 0.01


class Bank:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self.effects: Counter[tuple[str, int]] = Counter()
        self.drops = 0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/{tool}", self._act)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _act(self, request: web.Request) -> web.Response:
        try:
            number = (await request.json())["n"]
        except ConnectionError:
            return web.Response(status=400)
        luck = self._random.random()
        if luck >= _DROP_BEFORE:
            self.effects[request.match_info["tool"], number] += 1
        await asyncio.sleep(self._random.random() * 0.02)
        if luck < _DROP_BEFORE + _DROP_AFTER and request.transport:
            self.drops += 1
            request.transport.abort()
        return web.json_response({"n": number})
