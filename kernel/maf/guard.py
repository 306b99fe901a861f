"""The decorator that sends each call of a function through the gateway, in any framework."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import Any, overload

from maf.agent.gateway_client import for_model, unverified_claims
from maf.agent.runtime import Runtime
from maf.contracts import Json, ToolContext, ToolRequest
from maf.errors import GatewayError, Halt
from maf.functions import FunctionTool, Report, as_json

_Function = Callable[..., Any]


@dataclass(frozen=True, repr=False)
class _Caller:
    gateway_url: str | None = None
    token: str | None = None
    task_id: str | None = None
    user_token: str | None = None


_caller = ContextVar("maf caller", default=_Caller())  # noqa: B039


@contextmanager
def acting_as(
    *,
    token: str | None = None,
    task_id: str | None = None,
    user_token: str | None = None,
    gateway_url: str | None = None,
) -> Iterator[None]:
    """Says for whom the decorated functions are called within this block."""
    earlier = _caller.set(_Caller(gateway_url, token, task_id, user_token))
    try:
        yield
    finally:
        _caller.reset(earlier)


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, name: str | None = None, level: int | str = 4) -> Callable[[_Function], _Function]: ...
def tool(
    function: _Function | None = None, /, *, name: str | None = None, level: int | str = 4
) -> Any:
    """`level` is only what `maf policy` prints. The gateway's policy decides."""
    if function is None:
        return lambda later: _guarded(FunctionTool(later, name, level))
    return _guarded(FunctionTool(function, name, level))


def _guarded(own: FunctionTool) -> _Function:
    async def call_async(*args: Any, **kwargs: Any) -> Json:
        return await _call(own, signature.bind(*args, **kwargs).arguments)

    def call_sync(*args: Any, **kwargs: Any) -> Json:
        return _to_its_end(call_async(*args, **kwargs))

    whole = inspect.signature(own.function, eval_str=True)
    kept = [one for one in whole.parameters.values() if one.name not in own.contexts]
    signature = whole.replace(parameters=kept, return_annotation=Any)
    guarded: Any = functools.wraps(own.function)(call_async if own.is_async else call_sync)
    guarded.__name__, guarded.__signature__, guarded.maf_tool = own.name, signature, own
    guarded.__annotations__ = {p.name: p.annotation for p in kept if p.annotation is not p.empty}
    # A framework that unwrapped it would call the function with no check.
    del guarded.__wrapped__
    return guarded  # type: ignore[no-any-return]


async def _call(own: FunctionTool, given: dict[str, Any]) -> Json:
    """A refusal that a model can act on is returned. One that must end the task is raised."""
    caller = _caller.get()
    arguments = {name: as_json(given.pop(name)) for name in own.parameters if name in given}

    async def run(admitted: Json, key: str) -> Report:
        claims = unverified_claims(caller.user_token or "")
        context = ToolContext(claims.get("sub"), claims, caller.task_id, None, key)
        return await own.run(admitted, context, given, in_thread=False)

    async with Runtime(caller.gateway_url, caller.token) as resources:
        client = replace(resources.gateway(), task_id=caller.task_id, user_token=caller.user_token)
        try:
            result = await client.call(ToolRequest(own.name, arguments), None, run)
        except Halt as halt:
            raise GatewayError(halt.failure) from None
    return result.data if result.error is None else for_model(result.error, "approval_id")


def _to_its_end(work: Coroutine[Any, Any, Json]) -> Json:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, asyncio.run, work).result()
