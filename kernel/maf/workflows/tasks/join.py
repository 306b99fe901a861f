"""The envelope of a message between agents, and the join that collects parallel results."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

_T = TypeVar("_T")


class Metadata(msgspec.Struct, frozen=True):
    trace_id: str
    max_hops: int
    timeout_ms: int


class Envelope(msgspec.Struct, Generic[_T], frozen=True):
    message_id: str
    source: str
    target: str
    task_type: str
    payload: _T
    sequence_no: int
    metadata: Metadata


class Join(Generic[_T]):
    def __init__(self, expected: int) -> None:
        self._gaps = set(range(expected))
        self._arrived: dict[int, Envelope[_T]] = {}
        self._over = asyncio.Event()

    def put(self, message: Envelope[_T]) -> None:
        """Accept a message, unless it is a duplicate."""
        if message.sequence_no in self._gaps:
            self._arrived[message.sequence_no] = message
            self.give_up(message.sequence_no)

    def give_up(self, sequence_no: int | None = None) -> None:
        """Stop waiting for one message, or for all."""
        self._gaps = set() if sequence_no is None else self._gaps - {sequence_no}
        if not self._gaps:
            self._over.set()

    async def gather(self, seconds: float | None) -> list[Envelope[_T]]:
        """Return the messages in order, once all have arrived or the time is up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._over.wait(), seconds)
        return [self._arrived[number] for number in sorted(self._arrived)]
