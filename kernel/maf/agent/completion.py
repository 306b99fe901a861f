"""Asks an agent's model, with its retries and its fallback."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from maf.agent import backoff, context
from maf.agent.profile import Profile
from maf.agent.scope import Scope
from maf.contracts import ModelReply, ModelRequest
from maf.errors import Halt, ModelError
from maf.settings import ModelSettings


async def complete(
    profile: Profile,
    scope: Scope,
    request: ModelRequest,
    on_reset: Callable[[], None] | None = None,
) -> ModelReply:
    """`on_reset` is called when text that was already streamed belongs to a failed attempt."""
    on_text, has_streamed = request.on_text, False

    def stream(text: str) -> None:
        nonlocal has_streamed
        if on_text and text:
            has_streamed = True
            on_text(text)

    request = replace(request, on_text=stream) if on_text else request
    on_failure, client = profile.on_failure, await scope.client_for(profile)
    for model in profile.models:
        for tries in range(on_failure.retries + 1):
            try:
                if scope.throttle:
                    await scope.throttle()
                if isinstance(model, ModelSettings):
                    reply = await scope.resources.providers.complete(model, client, request)
                else:
                    messages = list(map(context.plain, request.messages))
                    reply = await model.complete(replace(request, messages=messages))
                if not has_streamed:
                    stream(reply.text or "")
                return reply
            except ModelError as error:
                last = Halt("MODEL_ERROR", str(error), resumable=True, transient=error.retryable)
                if has_streamed and on_reset:
                    on_reset()
                has_streamed = False
                if not error.retryable or tries == on_failure.retries:
                    break
                await backoff.pause(on_failure.backoff_s, tries, error.retry_after)
    raise last
