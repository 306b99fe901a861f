"""Sends a model's events on, and a comment whenever there has been nothing to send."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from aiohttp import web

from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Call

_QUIET_S = 0.25
_COMMENT = b": keep-alive\n\n"


class ModelStream(EventWriter):
    """A tool call is held back until its end, which can take longer than a client will wait."""

    def __init__(
        self, request: web.Request, call: Call, headers: Callable[[], dict[str, str]]
    ) -> None:
        super().__init__(request, call, headers)
        self._has_sent = False
        self._ticking: asyncio.Task[None] | None = None

    async def send(self, events: bytes) -> bool:
        self._has_sent = True
        is_there = await self.write_bytes(events)
        self._ticking = self._ticking or asyncio.create_task(self._tick())
        return is_there

    def stop(self) -> None:
        if self._ticking:
            self._ticking.cancel()

    async def _tick(self) -> None:
        while self._has_sent or self.is_backed_up or await self.write_bytes(_COMMENT):
            self._has_sent = False
            await asyncio.sleep(_QUIET_S)
