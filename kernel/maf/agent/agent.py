"""The public `Agent` class, which runs in a session of its own or as a step of a workflow."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maf.agent.context import estimate_tokens
from maf.agent.output import Output
from maf.agent.profile import Profile, build_model
from maf.agent.results import session_result
from maf.agent.runtime import Resources, Runtime
from maf.agent.scope import Scope, new_id
from maf.agent.step import Step
from maf.agent.streaming import Stream
from maf.contracts import (
    Document,
    Json,
    Listener,
    MemoryStore,
    Model,
    Result,
    Status,
    StreamEvent,
    ToolSpec,
)
from maf.errors import ConfigError, GatewayError, Halt, NotFound
from maf.functions import function_tool
from maf.memory import Memory, Tier
from maf.settings import (
    Budget,
    Count,
    ModelSettings,
    OneOrMany,
    OnFailure,
    PromptParts,
    Seconds,
    Settings,
    WorkflowSettings,
    Writes,
    scope_of,
    validated,
)

if TYPE_CHECKING:
    from maf.agent.chat import Chat
    from maf.workflows.diagram import Diagram, Endpoints
    from maf.workflows.tasks.job import Job
    from maf.workflows.tasks.record import Task, Work

_Given = Mapping[str, Any]
_Tool = str | ToolSpec | Callable[..., Any]


class _Limits(Settings):
    max_iterations: Count
    timeout_s: Seconds
    unmask: bool
    sub_agents: bool
    required_tools: OneOrMany[str]


class Agent(Step):
    def __init__(
        self,
        name: str,
        model: str | _Given | Model,
        system_prompt: str | _Given = "",
        tools: Sequence[_Tool] | None = None,
        *,
        description: str = "",
        max_iterations: int = 12,
        timeout_s: float = 120,
        output: Any = None,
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
        required_tools: str | Sequence[str] = (),
        sub_agents: bool = False,
    ) -> None:
        super().__init__(name)
        given = {"max_iterations": max_iterations, "timeout_s": timeout_s, "unmask": unmask}
        more = {"sub_agents": sub_agents, "required_tools": required_tools}
        limits = validated(_Limits, given | more, "")
        retry_policy = _on_failure(on_failure)
        fallback = (
            [build_model(retry_policy.fallback, "on_failure.fallback")]
            if retry_policy.fallback
            else []
        )
        if not isinstance(system_prompt, str):
            system_prompt = validated(PromptParts, system_prompt, "system_prompt").text()
        listed = [tools] if isinstance(tools, str) or callable(tools) else tools or ()
        functions = [function_tool(one) for one in listed if callable(one)]
        specs = [ToolSpec(t) if isinstance(t, str) else t for t in listed if not callable(t)]
        specs[:0] = (ToolSpec(function.name) for function in functions)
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
            output=None if output in (None, str) else Output(output),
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
            functions={function.name: function for function in functions},
            required=[*limits.required_tools, *(spec.name for spec in specs if spec.required)],
            sub_agents=limits.sub_agents,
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
        attachments: Sequence[Document | Path] = (),
        wait_s: float = 0,
    ) -> Result:
        """Answer a message or run a task.

        Waits `wait_s` for a person before it returns WAITING_USER.
        """
        from maf.agent.chat import Asked

        given = (session_id, user, user_claims, task_id, writes)
        if isinstance(message, str):
            async with self._runtime as resources:
                asked = Asked(message, *given, attachments)
                return await self._chat(resources, user_token, wait_s).send(asked)
        from maf.workflows.tasks.record import Task

        if not isinstance(message, Task):
            raise ConfigError("An agent takes text, or a Task.")
        if attachments or any(one is not None for one in (*given, user_token)):
            raise ConfigError("session_id, user and the like go with text. A Task has its own.")
        return await super().run(message, wait_s=wait_s)

    async def run_stream(
        self, message: str, *, user_token: str | None = None, wait_s: float = 0, **options: Any
    ) -> AsyncIterator[StreamEvent]:
        """`run`, as text and tool events while they happen, and then the result."""
        from maf.agent.chat import Asked

        if not isinstance(message, str):
            raise ConfigError("run_stream takes text.")
        async with self._runtime as resources:
            chat = self._chat(resources, user_token, wait_s, stream := Stream())
            async with aclosing(stream.events(chat.send(Asked(message, **options)))) as events:
                async for event in events:
                    yield event

    async def resume(
        self, session_id: str, /, *, wait_s: float = 0, user_token: str | None = None
    ) -> Result:
        """Continue after a hold, a crash, or a failure that is `resumable`."""
        async with self._runtime as resources:
            chat = self._chat(resources, user_token, wait_s)
            if session := await chat.load(session_id):
                return await chat.resume(session)
            return await super().resume(session_id, wait_s=wait_s)

    async def resume_stream(
        self, session_id: str, /, *, wait_s: float = 0, user_token: str | None = None
    ) -> AsyncIterator[StreamEvent]:
        async with self._runtime as resources:
            chat = self._chat(resources, user_token, wait_s, stream := Stream())
            if (session := await chat.load(session_id)) is None:
                raise NotFound("There is no such session.")
            async with aclosing(stream.events(chat.resume(session))) as events:
                async for event in events:
                    yield event

    async def wait(
        self, session_id: str, /, wait_s: float, *, user_token: str | None = None
    ) -> bool:
        """Whether a person has decided on a held call by then. The session stays free meanwhile."""
        async with self._runtime as resources:
            return await self._chat(resources, user_token, wait_s).wait(session_id)

    async def withdraw(
        self, session_id: str, /, approval_id: str | None = None, *, user_token: str | None = None
    ) -> list[str]:
        """Take back one held call, or all of the session's. Returns their approvals' ids."""
        async with self._runtime as resources:
            return await self._chat(resources, user_token).withdraw(session_id, approval_id)

    async def status(self, session_id: str, /) -> Status:
        async with self._runtime as resources:
            if session := await self._chat(resources).load(session_id):
                return session_result(self._profile, session).status
            return await super().status(session_id)

    @asynccontextmanager
    async def memory(
        self, tier: Tier = "long_term", *, user: str | None = None, session_id: str = ""
    ) -> AsyncIterator[MemoryStore]:
        from maf.agent.remembering import Remembering
        from maf.masking import Masker

        async with self._runtime as resources:
            scope, masker = Scope(resources, new_id(), new_id(), user=user), Masker(resources.keys)
            try:
                yield Remembering(self._profile, scope, masker, user, session_id).store(tier)
            except Halt as halt:
                raise GatewayError(halt.failure) from None

    def _chat(
        self,
        resources: Resources,
        user_token: str | None = None,
        wait_s: float = 0,
        stream: Stream | None = None,
    ) -> Chat:
        from maf.agent.chat import Chat

        return Chat(
            self._profile, resources, self._listener, self._unmask, user_token, wait_s, stream
        )

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        from maf.workflows.tasks.agent_step import run_agent_step

        return await job.once(step_id, lambda: run_agent_step(self._profile, job, step_id, work))

    def _agents(self) -> Iterator[Profile]:
        yield self._profile

    def _own_scope(self) -> Writes | None:
        return self._profile.writes

    def _task_types(self) -> list[str]:
        return list(self._profile.task_types)

    def _draw(self, diagram: Diagram) -> Endpoints:
        return diagram.step(self.name, (other.name for other in self._profile.delegates.values()))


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
    named = {"name": memory.embeddings} if isinstance(memory.embeddings, str) else memory.embeddings
    return memory.model_copy(
        update={"embeddings": validated(ModelSettings, named, "memory.embeddings")}
    )
