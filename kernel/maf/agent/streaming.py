"""Turns a run into an iterator of its events."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from maf.agent.context import PLACEHOLDER
from maf.contracts import Json, Result, StreamEvent
from maf.errors import Halt

_PART_OF_PLACEHOLDER = re.compile(r"<(?:[A-Z]\w{0,80})?\Z")


class Stream:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        self.emit = self._queue.put_nowait
        self.unmask: Callable[[Json], Awaitable[Json]] | None = None
        self._held_back = ""

    async def events(self, run: Coroutine[Any, Any, Result]) -> AsyncGenerator[StreamEvent, None]:
        """The last is the result. Closing the iterator sooner stops the run."""
        running = asyncio.create_task(run)
        running.add_done_callback(lambda _: self.emit(None))
        try:
            while True:
                event = await self._queue.get()
                if event and event.type == "text":
                    text = await self._shown(event.text)
                else:
                    is_reset = event and event.type == "reset"
                    text, self._held_back = "" if is_reset else self._held_back, ""
                if text:
                    yield StreamEvent("text", text)
                if event is None:
                    break
                if event.type != "text":
                    yield event
            yield StreamEvent("result", result=running.result())
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _shown(self, piece: str) -> str:
        """A placeholder may come in several pieces, so its start waits for its end."""
        if self.unmask is None:
            return piece
        text = self._held_back + piece
        end = part.start() if (part := _PART_OF_PLACEHOLDER.search(text)) else len(text)
        text, self._held_back = text[:end], text[end:]
        with suppress(Halt):
            if PLACEHOLDER.search(text):
                return str(await self.unmask(text))
        return text
