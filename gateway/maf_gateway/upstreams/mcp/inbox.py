"""Takes what an MCP server sends of its own accord to the call that it concerns."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial

from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json
from maf_gateway.logs import log
from maf_gateway.upstreams.mcp.exchange import Exchange, Unanswered, why_not

MAY_STILL_RUN_S = 600

_MAX_PROGRESS = 10**6
_UNATTRIBUTED = (
    "The tool asks the user a question, but the gateway cannot tell whose call it belongs to, "
    "since the server has other calls in progress. Try again later."
)


class Inbox:
    def __init__(self, post: Callable[[Json], None]) -> None:
        self._post = post
        self.running: dict[int, Exchange] = {}
        """By the id of the request."""
        self._abandoned: OrderedDict[int, tuple[Hashable, float]] = OrderedDict()
        """The owner and the end of each request that the server may still be working on."""
        self._answering: dict[int | str, asyncio.Task[None]] = {}

    def abandon(self, number: int, exchange: Exchange) -> None:
        self._forget_old()
        self._abandoned[number] = exchange.caller.owner, time.monotonic() + MAY_STILL_RUN_S

    async def receive(self, message: Json, within: int | None) -> None:
        """`within` is the request on whose own stream the message came, if it has one."""
        match message:
            case {"method": "ping", "id": int(number) | str(number)}:
                self._post({"id": number, "result": {}})
            case {"method": str(), "id": int(number) | str(number)}:
                self._take_request(number, message, within)
            case {"method": mcp.PROGRESS, "params": {"progressToken": str(token), **rest}}:
                await self._report_progress(token, rest)
            case {"method": mcp.CANCELLED, "params": {"requestId": int(number) | str(number)}}:
                if task := self._answering.get(number):
                    task.cancel()
            case {"id": int(number)}:
                self._abandoned.pop(number, None)

    def _take_request(self, number: int | str, request: Json, within: int | None) -> None:
        exchange = self._sole_call() if within is None else self.running.get(within)
        if exchange:
            task = self._answering[number] = exchange.start(self._answer(exchange, number, request))
            task.add_done_callback(partial(self._end, number, request))
            return
        why = _UNATTRIBUTED if request["method"] == mcp.ELICIT else why_not(request)
        for suspect in self.running.values() if within is None else ():
            suspect.unanswered = why
        self._refuse(number, request, why)

    def _sole_call(self) -> Exchange | None:
        """Off a request's own stream, nothing in a question says which call it belongs to."""
        if len(self.running) != 1:
            return None
        (exchange,) = self.running.values()
        self._forget_old()
        owners = {owner for owner, _ in self._abandoned.values()}
        return exchange if owners <= {exchange.caller.owner} else None

    def _forget_old(self) -> None:
        while self._abandoned and next(iter(self._abandoned.values()))[1] < time.monotonic():
            self._abandoned.popitem(last=False)

    async def _answer(self, exchange: Exchange, number: int | str, request: Json) -> None:
        try:
            self._post({"id": number, "result": await exchange.answer(request)})
        except Unanswered as error:
            self._refuse(number, request, str(error))

    def _end(self, number: int | str, request: Json, task: asyncio.Task[None]) -> None:
        self._answering.pop(number, None)
        # A server that ignores cancellation would wait for ever.
        if task.cancelled():
            self._refuse(number, request, "The call has ended.")
        elif error := task.exception():
            log(logging.ERROR, "check_failed", error)
            self._refuse(number, request, "The gateway cannot check the question.")

    def _refuse(self, number: int | str, request: Json, why: str) -> None:
        code = mcp.INTERNAL_ERROR if request["method"] == mcp.ELICIT else mcp.METHOD_NOT_FOUND
        self._post({"id": number, "error": {"code": code, "message": why}})

    async def _report_progress(self, token: str, params: Json) -> None:
        """Forwards small numbers alone: text, or a number as long as a phone's, needs a scan."""
        number = token.removeprefix("progress-")
        exchange = number.isdecimal() and len(number) < 20 and self.running.get(int(number))
        small = {
            key: round(value, 4)
            for key in ("progress", "total")
            if isinstance(value := params.get(key), int | float) and abs(value) < _MAX_PROGRESS
        }
        if exchange and exchange.caller.on_progress and "progress" in small:
            await exchange.caller.on_progress(small)
