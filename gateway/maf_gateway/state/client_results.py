"""Carries the result of a tool that ran in its caller to the replica that admitted the call."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.keys import Unreadable
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed

_PLACE = "client result"
_POLL_S = 0.05
_LONGEST_POLL_S = 0.5


class Expected(NamedTuple):
    """What a result token says."""

    call_id: str
    agent: str
    replica: str
    max_bytes: int
    until: float


class Reported(NamedTuple):
    status: int
    data: bytes | None
    """None if it was over the tool's limit."""


class ClientResults:
    def __init__(self, stores: Stores) -> None:
        self._ledger, self._keyring = stores.ledger, stores.keyring
        self._stored = Sealed(stores.ledger, stores.keyring, Reported)
        self._waiting: dict[str, asyncio.Future[Reported]] = {}

    @contextmanager
    def expecting(self, call_id: str, agent: str, max_bytes: int, seconds: float) -> Iterator[str]:
        """Gives the token with which the caller reports."""
        expected = Expected(call_id, agent, self._ledger.replica, max_bytes, time.time() + seconds)
        token = self._keyring.seal_as_text(msgspec.msgpack.encode(expected), _PLACE)
        self._waiting[call_id] = asyncio.get_running_loop().create_future()
        try:
            yield token
        finally:
            del self._waiting[call_id]

    async def wait(self, call_id: str) -> Reported:
        here, pause, key = self._waiting[call_id], _POLL_S, _key(call_id)
        while not (await asyncio.wait([here], timeout=pause))[0]:
            with suppress(Unavailable):
                if reported := await self._stored.get(key):
                    await self._ledger.commit(None, [Change.put(key, None)])
                    return reported
            pause = min(pause * 1.2, _LONGEST_POLL_S)
        return here.result()

    def expected(self, token: str, agent: str) -> Expected:
        with suppress(Unreadable, ValueError):
            opened = self._keyring.unseal_text(token, _PLACE)
            if (expected := msgspec.msgpack.decode(opened, type=Expected)).agent == agent:
                return expected
        raise Refusal(Code.ERR772, "Send the call's 'result_token' as MAF-Result-Token.")

    async def report(self, expected: Expected, status: int, data: bytes | None) -> None:
        """The first report counts."""
        reported = Reported(status, data)
        if expected.replica == self._ledger.replica:
            if (here := self._waiting.get(expected.call_id)) and not here.done():
                return here.set_result(reported)
        elif time.time() < expected.until and await self._ledger.is_running(expected.replica):
            key = _key(expected.call_id)
            change = Change(key, None, self._stored.seal(key, reported), expected.until)
            if await self._ledger.commit(None, [change]):
                return None
        raise Refusal(Code.ERR773, "This call no longer waits for a result.")


def _key(call_id: str) -> str:
    return f"client-result/{call_id}"
