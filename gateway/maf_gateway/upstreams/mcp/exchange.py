"""One call to an MCP server while it runs: its time limit, its cancellation and its questions."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import copy_context
from typing import NamedTuple

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Answer, Progress, TransportError

MAX_QUESTIONS = 32

Ask = Callable[[Json], Awaitable[Json]]
"""Takes the params of `elicitation/create`, and gives its result or raises Unanswered."""

NO_ELICITATION = "The tool asks the user a question, and this client cannot answer such a question."
_NOT_OFFERED = {
    "sampling": "The tool asks for sampling, which the gateway does not pass on.",
    "roots": "The tool asks for roots, which the gateway does not pass on.",
}


class Unanswered(Exception):
    """Says why a server's request gets no result. Both the server and the caller may read it."""


class Caller(NamedTuple):
    """By default, one that can be told nothing and asked nothing."""

    owner: Hashable = None
    """Its agent and task."""
    may_cancel: bool = False
    on_progress: Progress | None = None
    ask: Ask | None = None
    modes: tuple[str, ...] = ()
    """The kinds of elicitation that `ask` takes."""


class Exchange:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.unanswered: str | None = None
        self._context = copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()
        self._questions = 0
        self._patience_s: float = mcp.ANSWER_S
        self._is_over = False

    async def run(self, seconds: float, work: Callable[[], Awaitable[Answer]]) -> Answer:
        """`seconds` does not count the time in which a question is open."""
        ticket, may_cancel = current_ticket(), self.caller.may_cancel
        if may_cancel and ticket.is_cancelled:
            return Answer(error=TransportError.BUSY)
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                if may_cancel:
                    ticket.on_cancel = self._cancel
                answer = await work()
        except TimeoutError:
            answer = Answer(error=TransportError.TIMEOUT)
        finally:
            self._is_over = True
            if may_cancel:
                ticket.on_cancel = None
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)
        if answer.in_doubt and may_cancel and ticket.is_cancelled:
            return Answer(error=TransportError.CANCELLED)
        return self._explained(answer)

    def start(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        """Runs `work` on the call's account, for as long as the call lasts."""
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def answer(self, request: Json, key: str | None = None) -> Json:
        """The result for a server's request, or Unanswered."""
        try:
            match request:
                case {"method": mcp.ELICIT, "params": dict(params)}:
                    return await self._ask({**params, mcp.QUESTION_KEY: key})
            raise Unanswered(why_not(request))
        except Unanswered as error:
            self.unanswered = str(error)
            raise

    async def answer_all(self, requests: dict[str, Json]) -> dict[str, Json]:
        """What cannot be answered comes first, so that the user is not asked in vain."""
        ordered = sorted(requests.items(), key=lambda item: _method(item[1]) == mcp.ELICIT)
        return {key: await self.answer(request, key) for key, request in ordered}

    async def _ask(self, params: Json) -> Json:
        if not (self.caller.ask and params.get("mode", "form") in self.caller.modes):
            raise Unanswered(NO_ELICITATION)
        self._questions += 1
        if self._questions > MAX_QUESTIONS:
            raise Unanswered(f"The tool has asked over {MAX_QUESTIONS} questions in one call.")
        async with self._turn:
            now = asyncio.get_running_loop().time
            asked, deadline = now(), self._deadline.when() or 0
            self._move_deadline(None)
            try:
                async with asyncio.timeout(self._patience_s):
                    return await self.caller.ask(params)
            except TimeoutError:
                raise Unanswered("The user did not answer the tool's question in time.") from None
            finally:
                self._patience_s -= now() - asked
                self._move_deadline(deadline + now() - asked)

    def _cancel(self) -> None:
        self._move_deadline(0)
        self._is_over = True

    def _move_deadline(self, when: float | None) -> None:
        if not (self._is_over or self._deadline.expired()):
            self._deadline.reschedule(when)

    def _explained(self, answer: Answer) -> Answer:
        """Servers often hide why a request of theirs failed, so the gateway adds its own reason."""
        why = self.unanswered
        match answer.value:
            case {"error": {"code": mcp.MISSING_REQUIRED_CLIENT_CAPABILITY} as error}:
                needed = str(error.get("data"))
                reasons = (text for name, text in _NOT_OFFERED.items() if name in needed)
                return failure(next(reasons, NO_ELICITATION))
            case {"error": _} if why:
                return failure(why)
            case {"result": {"isError": True, "content": list(content)}} if why:
                if why.encode() not in answer.body:
                    content.append({"type": "text", "text": why})
        return answer


def _method(request: Json) -> str:
    return str(request.get("method")) if isinstance(request, dict) else ""


def why_not(request: Json) -> str:
    unknown = "The tool makes a request that the gateway does not know."
    return _NOT_OFFERED.get(_method(request).partition("/")[0], unknown)


def failure(text: str) -> Answer:
    """A reply that says that the tool failed."""
    reply = {"result": {"isError": True, "content": [{"type": "text", "text": text}]}}
    return Answer(200, jsondata.encode(reply), value=reply)
