"""Asks a team's own check, an HTTP service or a Python function, within its time limit."""

from __future__ import annotations

import asyncio
import inspect
import json
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.errors import Decision, Unavailable
from maf_gateway.outbound.client import Client
from maf_gateway.outbound.proxy import Proxy, ProxyFailed
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.model import CustomCheck
from maf_gateway.upstreams.request import build_request

MAX_ANSWER_BYTES = 64 * 1024
THREADS_A_CHECK = 16


class Verdict(msgspec.Struct):
    decision: Decision
    reason: str | None = None


class CheckClient:
    def __init__(self) -> None:
        self._client: Client | None = None
        self._threads: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(THREADS_A_CHECK)
        )

    async def ask(
        self, check: CustomCheck, question: bytes, call_id: str, proxy: Proxy | None
    ) -> Verdict:
        """Raises Unavailable, with a message that quotes neither the question nor the answer."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + check.spec.timeout_ms / 1000
        asking = asyncio.create_task(self._answer(check, question, proxy))
        try:
            # Unlike a timeout, this does not wait for a function that ignores its cancellation.
            await asyncio.wait([asking], timeout=deadline - loop.time())
        finally:
            in_time = not asking.cancel() and loop.time() <= deadline
        if not in_time:
            raise Unavailable(f"it did not answer within {check.spec.timeout_ms} ms")
        verdict = "it cancelled its own task" if asking.cancelled() else asking.result()
        if isinstance(verdict, str):
            raise Unavailable(verdict)
        return verdict

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _answer(
        self, check: CustomCheck, question: bytes, proxy: Proxy | None
    ) -> Verdict | str:
        """The verdict, or why there is none."""
        try:
            if check.endpoint:
                answer = await self._post(check.endpoint, question, proxy)
            else:
                answer = await self._call(check, jsondata.decode(question))
            verdict = msgspec.convert(answer, Verdict)
            jsondata.encode(verdict)  # This fails on a lone surrogate, as the audit would.
        except (_NoVerdict, ProxyFailed) as failure:
            return str(failure)
        except msgspec.ValidationError:
            return "its answer is not an object with the decision allow, deny or hold"
        except BaseException as error:
            # This task is the check's own, and nothing waits for it once `ask` has cancelled it.
            return f"it failed with {type(error).__name__}"
        return verdict

    async def _post(
        self, endpoint: Endpoint, question: bytes, proxy: Proxy | None
    ) -> jsondata.Json:
        if self._client is None:
            # Few servers close an idle connection this soon, which would fail a question.
            self._client = Client(idle_s=1)
        request = build_request(endpoint, {})
        async with self._client.request(
            "POST",
            request.url,
            proxy=proxy,
            data=question,
            headers=request.headers,
            tls=endpoint.tls,
        ) as response:
            if response.status != 200:
                raise _NoVerdict(f"it answered with status {response.status}")
            body = await bodies.read_at_most(response.content, MAX_ANSWER_BYTES)
        return json.loads(body, object_pairs_hook=_without_repeats)

    async def _call(self, check: CustomCheck, question: jsondata.Json) -> Any:
        assert check.function
        if inspect.iscoroutinefunction(check.function):
            return await check.function(question)
        answer = await _in_thread(self._threads[check.spec.name], check.function, question)
        return await answer if inspect.isawaitable(answer) else answer


class _NoVerdict(Exception):
    """Its message is safe to record."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Text that a service copies into its answer unescaped must not overrule its decision."""
    if len(fields := dict(pairs)) < len(pairs):
        raise _NoVerdict("its answer repeats a key")
    return fields


async def _in_thread(threads: asyncio.Semaphore, function: Callable[[Any], Any], given: Any) -> Any:
    """A function that hangs keeps one of its own threads, and does not stop the gateway's exit."""
    loop, future = asyncio.get_running_loop(), Future[Any]()

    def work() -> None:
        try:
            future.set_result(function(given))
        except BaseException as error:
            # A coroutine must not be handed SystemExit or StopIteration.
            future.set_exception(_NoVerdict(f"it failed with {type(error).__name__}"))
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(threads.release)

    await threads.acquire()
    future.set_running_or_notify_cancel()
    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
