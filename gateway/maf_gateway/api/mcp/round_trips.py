"""Elicitation in the newest revision: a request ends with a question, and the next has the answer.

The call itself goes on meanwhile. It is checked, approved, claimed and sent once, and a request
with a `requestState` can only join it.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from maf_gateway import mcp_protocol as mcp
from maf_gateway.admission.tickets import current_ticket, use_ticket
from maf_gateway.api.mcp.clients import Client
from maf_gateway.api.mcp.envelope import Message, RpcError
from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Progress

_KEPT_S = mcp.ANSWER_S + 60
_UNKNOWN = (
    "No call waits for this requestState here. It has ended, or it belongs to another request, "
    "caller or replica."
)


class _Question(NamedTuple):
    key: str
    params: Json
    answer: asyncio.Future[Json]


class _Run:
    def __init__(self, call: Call, message: Message, work: Callable[[], Awaitable[Json]]) -> None:
        self.call, self.subject = call, _subject(message)
        self.ticket = current_ticket().detach()
        self.on_progress: Progress | None = call.on_progress
        self.question: _Question | None = None
        self._changed = asyncio.Event()
        call.ask = self._ask
        call.on_progress = self._report if call.on_progress else None
        context = copy_context()
        context.run(use_ticket, self.ticket)
        self.task: asyncio.Future[Json] = context.run(asyncio.ensure_future, work())
        self.task.add_done_callback(lambda _: self._changed.set())

    async def attend(self) -> None:
        """Returns when the call has ended or has a question. Meanwhile, the client can cancel."""
        own = current_ticket()
        self.ticket.has_left, own.on_cancel = False, self.ticket.cancel
        if own.is_cancelled:
            self.ticket.cancel()
        try:
            while not self.task.done() and (not self.question or own.is_cancelled):
                self._changed.clear()
                await self._changed.wait()
        finally:
            # An outcome that comes before the client is back may never be collected.
            self.ticket.has_left, own.on_cancel, self.on_progress = True, None, None

    def close(self) -> None:
        self.task.add_done_callback(lambda _: self.ticket.close())

    async def _ask(self, params: Json) -> Json:
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.question = _Question(params.pop(mcp.QUESTION_KEY, "question"), params, answer)
        self._changed.set()
        try:
            return await answer
        finally:
            self.question = None

    async def _report(self, numbers: dict[str, float]) -> None:
        if self.on_progress:
            await self.on_progress(numbers)


class RoundTrips:
    def __init__(self) -> None:
        self._waiting: dict[object, tuple[_Run, _Question, asyncio.TimerHandle]] = {}

    async def begin(
        self, client: Client, call: Call, message: Message, work: Callable[[], Awaitable[Json]]
    ) -> dict[str, Any]:
        return await self._next(client, _Run(call, message, work))

    async def resume(
        self, client: Client, request: Call, message: Message, events: EventWriter
    ) -> tuple[Call, dict[str, Any]]:
        """Gives the call that the request has joined, and its next question or its result."""
        state, responses = message.params["requestState"], message.params.get("inputResponses")
        key = client.owner, state if isinstance(state, str) else None
        if (found := self._waiting.get(key)) is None:
            raise RpcError(mcp.INVALID_PARAMS, _UNKNOWN)
        run, asked, expiry = found
        is_same = message.method != "tools/call" or (
            (await request.body()).value == (await run.call.body()).value
        )
        if not (is_same and run.subject == _subject(message) and self._waiting.pop(key, None)):
            raise RpcError(mcp.INVALID_PARAMS, _UNKNOWN)
        expiry.cancel()
        events.call = run.call
        run.call.token, run.call.user_token = request.token, request.user_token
        run.on_progress = request.on_progress
        if isinstance(responses, dict) and asked.key in responses and not asked.answer.done():
            run.question = None
            asked.answer.set_result(responses[asked.key])
        return run.call, await self._next(client, run)

    async def _next(self, client: Client, run: _Run) -> dict[str, Any]:
        try:
            await run.attend()
        except BaseException:
            run.close()
            raise
        if run.task.done() or not run.question:
            run.close()
            result: dict[str, Any] = run.task.result()
            return result
        asked, state = run.question, secrets.token_urlsafe(24)
        key = client.owner, state
        expiry = asyncio.get_running_loop().call_later(_KEPT_S, self._expire, key)
        self._waiting[key] = run, asked, expiry
        return {
            "resultType": "input_required",
            "inputRequests": {asked.key: {"method": mcp.ELICIT, "params": asked.params}},
            "requestState": state,
        }

    def _expire(self, key: object) -> None:
        self._waiting.pop(key)[0].close()


def _subject(message: Message) -> tuple[str, Json]:
    return message.method, message.params.get(mcp.NAMED_BY.get(message.method, ""))
