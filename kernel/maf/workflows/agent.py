"""The public `Agent` class, which runs in a session of its own or as a step of a workflow."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from pydantic import BaseModel

from maf.agent.context import estimate_tokens
from maf.agent.gateway_client import unverified_claims
from maf.agent.live import LiveRun, begin_run, memory_store, session_result, unmasked
from maf.agent.profile import Output, Profile, build_model, with_delegates
from maf.agent.runtime import Resources, Runtime
from maf.agent.scope import Scope, new_id
from maf.agent.session import Run, Session
from maf.contracts import Json, MemoryStore, Model, Result, Status, ToolSpec
from maf.errors import ConfigError, SessionError
from maf.masking import Masker
from maf.memory import Memory, Tier
from maf.settings import (
    DERIVE,
    Budget,
    Count,
    ModelSettings,
    OnFailure,
    PromptParts,
    Seconds,
    Settings,
    WorkflowSettings,
    Writes,
    scope_list,
    scope_of,
    validated,
)
from maf.stores.state import StoredValue
from maf.traces.recorder import Listener
from maf.workflows.step import Diagram, Endpoints, Step
from maf.workflows.tasks.agent_step import run_agent_step
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Task, Work

_Given = Mapping[str, Any]

# After these errors the gateway accepts no more calls in the task.
_TASK_ENDING_CODES = ("ERR711", "ERR712", "ERR742")
_TASK_ID = re.compile(r"[A-Za-z0-9_.:@/+=-]{1,128}")
_REQUESTS_KEPT = 5
_JWT = re.compile(r"[A-Za-z0-9_.=-]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Limits(Settings):
    max_iterations: Count
    timeout_s: Seconds
    unmask: bool


class Agent(Step):
    def __init__(
        self,
        name: str,
        model: str | _Given | Model,
        system_prompt: str | _Given = "",
        tools: Sequence[str | ToolSpec] | None = None,
        *,
        description: str = "",
        max_iterations: int = 12,
        timeout_s: float = 120,
        output: type[BaseModel] | _Given | None = None,
        delegates: Sequence[Agent] = (),
        memory: bool | _Given | Memory = False,
        budget: _Given | None = None,
        on_failure: str | _Given | None = None,
        task_type: str | Sequence[str] = (),
        needs: str | Sequence[str] = (),
        shares: _Given | None = None,
        min_confidence: float | None = None,
        state_store: str | None = None,
        trace_store: str | None = None,
        gateway_url: str | None = None,
        token: str | None = None,
        on_event: Listener | None = None,
        unmask: bool = False,
        writes: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(name)
        given = {"max_iterations": max_iterations, "timeout_s": timeout_s, "unmask": unmask}
        limits = validated(_Limits, given, "")
        retry_policy = _on_failure(on_failure)
        fallback = (
            [build_model(retry_policy.fallback, "on_failure.fallback")]
            if retry_policy.fallback
            else []
        )
        if not isinstance(system_prompt, str):
            system_prompt = validated(PromptParts, system_prompt, "system_prompt").text()
        specs = [
            ToolSpec(t) if isinstance(t, str) else t
            for t in ([tools] if isinstance(tools, str) else tools or ())
        ]
        workflow_keys = {"task_type": task_type, "needs": needs, "shares": shares or {}}
        workflow = validated(
            WorkflowSettings, workflow_keys | {"min_confidence": min_confidence}, ""
        )
        self._profile = Profile(
            name=name,
            description=description,
            prompt=system_prompt,
            models=[build_model(model, "model"), *fallback],
            tools=None if tools is None else {spec.name: spec for spec in specs},
            output=None if output is None else Output(output),
            memory=_memory(memory),
            budget=validated(Budget, budget or {}, "budget"),
            on_failure=retry_policy,
            max_iterations=limits.max_iterations,
            timeout_s=limits.timeout_s,
            token=token,
            task_types=workflow.task_type,
            needs=workflow.needs,
            shares=workflow.shares,
            min_confidence=workflow.min_confidence,
            writes=scope_of(writes),
        )
        if (size := estimate_tokens(self._profile.system_prompt())) > self._profile.budget.system:
            raise ConfigError(
                f"system_prompt: it has about {size} tokens; shorten it, or raise budget.system"
            )
        self._runtime = Runtime(gateway_url, token, state_store, trace_store)
        self._listener, self._unmask = on_event, limits.unmask
        for other in delegates:
            self.delegate_to(other)

    def delegate_to(self, other: Agent) -> None:
        """Give the model a tool that delegates to `other`."""
        self._profile.delegates[re.sub(r"[^A-Za-z0-9_-]", "_", f"ask_{other.name}")[:64]] = (
            other._profile
        )

    async def run(
        self,
        message: Task | str,
        *,
        session_id: str | None = None,
        user: str | None = None,
        user_claims: _Given | None = None,
        user_token: str | None = None,
        task_id: str | None = None,
        writes: Sequence[str] | None = None,
        wait_s: float = 0,
    ) -> Result:
        """Answer a message or run a task.

        Waits `wait_s` for a person before it returns WAITING_USER.
        """
        if isinstance(message, Task):
            given = (session_id, user, user_claims, user_token, task_id, writes)
            if any(x is not None for x in given):
                raise ConfigError(
                    "session_id, user, task_id and writes go with text. A Task has its own."
                )
            return await super().run(message, wait_s=wait_s)
        if not isinstance(message, str):
            raise ConfigError("An agent takes text, or a Task.")
        if _SURROGATE.search(f"{message}{session_id}{user}"):
            raise ConfigError("The text holds bytes that are not UTF-8.")
        if task_id is not None and not _TASK_ID.fullmatch(task_id):
            raise ConfigError("task_id has 1 to 128 letters, digits or any of _ . : @ / + = -")
        is_new, session_id = not session_id, session_id or new_id()
        run = Run(new_id(), new_id(), message, from_user=True)
        async with self._runtime as resources:
            stored = self._stored(resources, session_id)
            if is_new or (session := await stored.load()) is None:
                session = Session(session_id, user, new_id(), run, user_claims={})
                session.signed_in_as = _subject(user_token)
            elif session.user != user:
                raise SessionError("This session is another user's.")
            else:
                if session.run.failure and session.run.failure.code in _TASK_ENDING_CODES:
                    session.task_id = new_id()
                begin_run(session, run)
            if session.user_claims is not None:
                session.user_claims = dict(user_claims or {})
            scopes = [agent.writes for agent in with_delegates([self._profile]).values()]
            if DERIVE in scopes:
                session.requests = [*session.requests[1 - _REQUESTS_KEPT :], message]
            if writes is not None or scopes.count(None) < len(scopes):
                run.writes, run.scope_from = scope_list(writes), session.requests
            bound_to = unverified_claims(resources.gateway().token).get("task")
            session.task_id = task_id or bound_to or session.task_id
            return await self._run_session(resources, stored, session, wait_s, user_token)

    async def resume(
        self, session_id: str, /, *, wait_s: float = 0, user_token: str | None = None
    ) -> Result:
        """Continue after a hold, a crash, or a failure that is `resumable`."""
        async with self._runtime as resources:
            stored = self._stored(resources, session_id)
            if session := await stored.load():
                return await self._run_session(resources, stored, session, wait_s, user_token)
            return await super().resume(session_id, wait_s=wait_s)

    async def status(self, session_id: str, /) -> Status:
        async with self._runtime as resources:
            if session := await self._stored(resources, session_id).load():
                return session_result(self._profile, session).status
            return await super().status(session_id)

    @asynccontextmanager
    async def memory(
        self, tier: Tier = "long_term", *, user: str | None = None, session_id: str = ""
    ) -> AsyncIterator[MemoryStore]:
        async with self._runtime as resources:
            yield memory_store(
                self._profile, resources, tier, Masker(resources.keys), user, session_id
            )

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        return await job.once(step_id, partial(run_agent_step, self._profile, job, step_id, work))

    def _agents(self) -> Iterator[Profile]:
        yield self._profile

    def _own_scope(self) -> Writes | None:
        return self._profile.writes

    def _task_types(self) -> list[str]:
        return list(self._profile.task_types)

    def _draw(self, diagram: Diagram) -> Endpoints:
        node = diagram.node(self.name)
        for other in self._profile.delegates.values():
            diagram.link([node], [diagram.node(other.name)], "may ask")
        return Endpoints([node], [node])

    def _stored(self, resources: Resources, session_id: str) -> StoredValue[Session]:
        return resources.stored(Session, "session", self.name, session_id)

    async def _run_session(
        self,
        resources: Resources,
        stored: StoredValue[Session],
        session: Session,
        wait_s: float,
        user_token: str | None,
    ) -> Result:
        if session.signed_in_as != _subject(user_token):
            raise SessionError("Give a user_token of the user who began this session, if any did.")
        scope = Scope(
            resources,
            session.task_id,
            session.run.trace_id,
            self._listener,
            time.monotonic() + wait_s,
            is_shared=bool(self._profile.delegates),
            request=session.run.message if session.run.from_user else None,
            user=None if session.user_claims is None else session.user,
            user_claims=session.user_claims or {},
            user_token=user_token,
        )
        if self._unmask:
            await scope.require_orchestrator()
        run = LiveRun(self._profile, scope, stored, session, (self.name,))
        result = await run.run_until_stopped()
        return await unmasked(self._profile, scope, result) if self._unmask else result


def _subject(user_token: str | None) -> str | None:
    if user_token is None:
        return None
    claims = unverified_claims(user_token)
    if not (_JWT.fullmatch(user_token) and "sub" in claims):
        raise ConfigError("user_token is the user's OIDC token, without 'Bearer'.")
    return f"{claims.get('iss')} {claims['sub']}"


def _on_failure(given: Json) -> OnFailure:
    if isinstance(given, str) and given.lower() in ("fail", "retry"):
        given = {"retries": 0} if given.lower() == "fail" else {}
    return validated(OnFailure, given or {}, "on_failure")


def _memory(given: bool | _Given | Memory) -> Memory | None:
    if given is False or given is None:
        return None
    memory = validated(Memory, {} if given is True else given, "memory")
    if memory.embeddings is None or callable(memory.embeddings):
        return memory
    model = validated(ModelSettings, memory.embeddings, "memory.embeddings")
    if not model.base_url:
        raise ConfigError(
            "memory.embeddings: give a base_url; the gateway has no route for embeddings"
        )
    return memory.model_copy(update={"embeddings": model})
