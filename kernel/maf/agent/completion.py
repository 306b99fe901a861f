"""Asks an agent's model, with its retries and its fallback."""

from __future__ import annotations

from maf.agent import backoff
from maf.agent.profile import Profile
from maf.agent.scope import Scope
from maf.contracts import ModelReply, ModelRequest
from maf.errors import Halt, ModelError
from maf.settings import ModelSettings


async def complete(profile: Profile, scope: Scope, request: ModelRequest) -> ModelReply:
    on_failure, client = profile.on_failure, await scope.client_for(profile)
    for model in profile.models:
        for tries in range(on_failure.retries + 1):
            try:
                if scope.throttle:
                    await scope.throttle()
                if isinstance(model, ModelSettings):
                    return await scope.resources.providers.complete(model, client, request)
                return await model.complete(request)
            except ModelError as error:
                last = Halt("MODEL_ERROR", str(error), resumable=True)
                if not error.retryable or tries == on_failure.retries:
                    break
                await backoff.pause(on_failure.backoff_s, tries, error.retry_after)
    raise last
