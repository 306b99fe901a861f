"""Sends server-sent events to a caller. The reply opens with the first of them."""

from __future__ import annotations

from collections.abc import Callable

from aiohttp import web

from maf_gateway import forms, media
from maf_gateway.api import wire
from maf_gateway.call import Call
from maf_gateway.jsondata import Json


class EventWriter:
    def __init__(
        self, request: web.Request, call: Call, headers: Callable[[], dict[str, str]] = dict
    ) -> None:
        self._request, self.call, self._headers = request, call, headers
        self.response: web.StreamResponse | None = None

    @property
    def is_backed_up(self) -> bool:
        transport = self._request.transport
        return transport is None or transport.get_write_buffer_size() > 0

    async def write(self, event: Json, status: int = 200) -> bool:
        """False if the caller has left. The data comes last, under a key that may be masked."""
        *_, data = event.values()
        fields = [(name, event[name]) for name in ("event", "id", "retry") if name in event]
        fields += [("data", line) for line in forms.as_text(data).split("\n")]
        text = "".join(f"{name}: {value}\n" for name, value in fields) + "\n"
        return await self.write_bytes(text.encode(), status)

    async def write_bytes(self, events: bytes, status: int = 200) -> bool:
        try:
            await (await self.open(status)).write(events)
        except ConnectionError:
            return False
        return True

    async def open(self, status: int = 200) -> web.StreamResponse:
        if self.response is None:
            headers = {"Content-Type": media.EVENTS, "Cache-Control": "no-store"} | self._headers()
            self.response = web.StreamResponse(status=status, headers=headers)
            wire.describe(self.call, self.response)
            await self.response.prepare(self._request)
        return self.response
