"""Runs an agent against the real gateway, model, memory and session store."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from maf import jsontext
from maf.agent import context, loop
from maf.agent.completion import complete
from maf.agent.harness import Harness
from maf.agent.profile import Profile, strip_code_fence, with_delegates
from maf.agent.runtime import Resources
from maf.agent.scope import Path, Scope, new_id
from maf.agent.session import Run, Session, State
from maf.agent.writes import set_scopes
from maf.contracts import (
    Json,
    MemoryItem,
    MemoryQuery,
    MemoryStore,
    ModelReply,
    ModelRequest,
    Result,
    Status,
    ToolRequest,
    ToolResult,
)
from maf.errors import ConfigError, Halt, ModelError, SessionError, Suspended
from maf.masking import Masker
from maf.memory.tiers import TIERS, Tier, Turn
from maf.stores.state import StoredValue
from maf.traces.recorder import Recorder

_PROFILE_ITEMS = 50
_DELEGATE_LIMIT_ERRORS = ("MAX_ITERATIONS", "MAX_TOKENS", "OVER_BUDGET", "TOO_MANY_CALLS")


def session_result(profile: Profile, session: Session) -> Result:
    run = session.run
    status, summary, output = Status.RUNNING, "It has not ended.", None
    if run.failure:
        status, summary = Status.FAILED, str(run.failure)
    elif run.waiting_for:
        status, summary = Status.WAITING_USER, describe_waits(run.waiting_for)
    elif session.state is State.WAITING_INPUT and run.answer is not None:
        status, summary = Status.COMPLETED, run.answer
        output = profile.output.parse(run.answer) if profile.output else run.answer
    ids = (session.id, session.task_id, run.trace_id)
    return Result(status, summary, output, run.failure, run.waiting_for, *ids, run.usage)


async def unmasked(profile: Profile, scope: Scope, result: Result) -> Result:
    """Only the caller gets the real values. The session, its memory and its trace never do."""
    if result.status is not Status.COMPLETED:
        return result
    try:
        if not profile.output:
            answer = await scope.own_client().unmask(result.summary)
            return replace(result, summary=answer, output=answer)
        value = await scope.own_client().unmask(jsontext.loads(strip_code_fence(result.summary)))
        answer = jsontext.encode(value).decode()
        return replace(result, summary=answer, output=profile.output.parse(answer))
    except Halt as halt:
        failure = halt.failure
    except ValueError:
        failure = Halt("BAD_OUTPUT", "With its real values, the answer breaks its schema.").failure
    return replace(result, status=Status.FAILED, summary=str(failure), output=None, error=failure)


def describe_waits(waiting_for: Sequence[Json]) -> str:
    def one(wait: Json) -> str:
        if "approval_id" in wait:
            return f"approval {wait['approval_id']} of {wait['tool']}"
        return wait.get("question") or f"the unknown outcome of call {wait.get('first_call_id')}"

    return "It waits for a person: " + "; ".join(map(one, waiting_for))


def begin_run(session: Session, run: Run) -> None:
    if session.state is not State.WAITING_INPUT and not session.run.failure:
        raise SessionError("This session's last message is not answered yet. Resume it first.")
    loop.close_calls(session)
    session.state, session.run = State.WAITING_INPUT, run


async def run_nested(
    profile: Profile,
    scope: Scope,
    session_id: str,
    build_input: Callable[[], Awaitable[str]],
    path: Path,
) -> Result:
    """Run a delegate or a workflow step in its own session. Raises Halt or Suspended.

    A second call with the same `session_id` resumes from the last checkpoint.
    """
    stored = scope.resources.stored(Session, "session", profile.name, session_id)
    if (session := await stored.load()) is None:
        run = Run(new_id(), scope.trace_id, await build_input())
        session = Session(session_id, None, scope.task_id, run)
    if (profile.name, session_id) not in scope.sessions:
        scope.sessions.append((profile.name, session_id))
    result = await LiveRun(profile, scope, stored, session, path).run_until_stopped()
    if error := result.error:
        raise Halt(error.code, error.message, resumable=error.resumable)
    if result.waiting_for:
        raise Suspended(list(map(dict, result.waiting_for)))
    return result


@dataclass(repr=False)
class LiveRun:
    """Drives one run of a session, and implements `Effects` for it."""

    profile: Profile
    scope: Scope
    stored: StoredValue[Session]
    session: Session
    path: Path
    _since: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._masker = Masker(self.scope.resources.keys, self.session.personal)

    async def run_until_stopped(self) -> Result:
        """Run until the agent answers, fails, or has waited for a person as long as it may."""
        profile, session, run = self.profile, self.session, self.session.run
        ended = session.state is State.WAITING_INPUT and run.answer is not None
        if ended or (run.failure and not run.failure.resumable):
            return session_result(profile, session)
        ids = (run.trace_id, session.task_id, run.id, profile.name)
        trace = Recorder(self.scope.resources.traces, self._masker, *ids, self.scope.listener)
        trace.emit(
            "scheduler.start",
            {"message": run.message},
            resumed=session.state is not State.WAITING_INPUT,
        )
        harness = Harness(profile, self, trace)
        harness.max_iterations = min(
            profile.max_iterations, self.scope.max_iterations or profile.max_iterations
        )
        try:
            while True:
                await self._advance(harness)
                if not (run.waiting_for and self.scope.wait_s and len(self.path) == 1):
                    break
                await self._wait_for_approval()
            result = session_result(profile, session)
            failure = run.failure.code if run.failure else None
            trace.emit(
                "scheduler.end",
                {"summary": result.summary},
                status=result.status.value,
                code=failure,
            )
            return result
        finally:
            await trace.flush()

    async def _advance(self, harness: Harness) -> None:
        run, self._since = self.session.run, time.monotonic()
        run.failure, run.waiting_for = None, []
        try:
            async with asyncio.timeout(self.profile.timeout_s - run.spent_s) as clock:
                if run.scope_from is not None:
                    await self._set_scopes(run.scope_from)
                return await loop.advance(self.session, harness)
        except Suspended as suspended:
            run.waiting_for = suspended.waiting_for
        except Halt as halt:
            run.failure = halt.failure
        except TimeoutError:
            if not clock.expired():
                raise
            run.failure = Halt(
                "TIMEOUT", f"There was no answer in {self.profile.timeout_s:g} s."
            ).failure
        run.answer = None
        return await self.save(self.session)

    async def _set_scopes(self, requests: Sequence[str]) -> None:
        """Once for each message, so that a resumed run keeps what a person has added since."""
        run, agents = self.session.run, list(with_delegates([self.profile]).values())
        inner = [([agent], agent.writes) for agent in agents[1:] if agent.writes is not None]
        stated = self.profile.writes if run.writes is None else run.writes
        run.usage += await set_scopes(self.scope, agents, stated, inner, requests)
        run.scope_from = None

    async def _wait_for_approval(self) -> None:
        """Poll the approval. Repeating the held call would write an audit record each time."""
        waits = self.session.run.waiting_for
        own = [
            w["approval_id"]
            for w in waits
            if "approval_id" in w and w["agent"] == self.profile.name
        ]
        client = await self.scope.client_for(self.profile)
        await client.until_decided(own if len(own) == len(waits) else [], self.scope.wait_s)

    async def save(self, session: Session) -> None:
        now = time.monotonic()
        session.run.spent_s += now - self._since
        self._since = now
        await self.stored.save(session)

    async def tools(self) -> list[Json]:
        return await (await self.scope.client_for(self.profile)).tools()

    async def complete(self, request: ModelRequest) -> ModelReply:
        return await complete(self.profile, self.scope, request)

    async def call(self, request: ToolRequest, key: str) -> ToolResult:
        if other := self.profile.delegates.get(request.tool_name):
            return await self._delegate(other, request.arguments.get("message"), key)
        return await (await self.scope.client_for(self.profile)).call(request, key)

    async def _delegate(self, other: Profile, message: Json, key: str) -> ToolResult:
        if not (message and isinstance(message, str)):
            return ToolResult(
                "error", error={"code": "ERR722", "detail": "'message' must be text."}
            )
        scope, path = self.scope, (*self.path, other.name)

        async def build_input() -> str:
            asked = await scope.hand_off(self.profile, other, message_id=key, payload=message)
            wrapped = context.wrap_untrusted(
                f"agent:{self.profile.name}", asked, other.budget.working // 2
            )
            return f"Another agent asks for your help.\n{wrapped}"

        try:
            await scope.count_hop(key, path, message)
            result = await run_nested(other, scope, key, build_input, path)
            answer = await scope.hand_off(
                other, self.profile, message_id=key, payload=result.output
            )
        except Suspended as suspended:
            return ToolResult("held", suspended.waiting_for)
        except Halt as halt:
            if halt.failure.code not in ("ERR703", *_DELEGATE_LIMIT_ERRORS):
                raise
            return ToolResult(
                "error", error={"code": halt.failure.code, "detail": halt.failure.message}
            )
        self.session.run.usage += result.usage
        return ToolResult("ok", answer)

    async def recall(self, session: Session) -> Sequence[MemoryItem]:
        assert self.profile.memory
        latest, related = (
            MemoryQuery("", _PROFILE_ITEMS),
            MemoryQuery(session.run.message, self.profile.memory.top_k),
        )
        try:
            return [
                item
                for tier in TIERS
                for item in await self._store(tier).read(related if tier == "long_term" else latest)
            ]
        except ModelError as error:
            raise Halt("MODEL_ERROR", str(error), resumable=True) from None

    async def remember(self, session: Session) -> Sequence[MemoryItem]:
        if not (self.profile.memory and (consolidate := self.profile.memory.consolidate)):
            return []
        found = consolidate(Turn(session.run.id, session.run.message, session.run.answer or ""))
        items = list(await found if inspect.isawaitable(found) else found)
        for item in items:
            await self._store(item.metadata.get("tier", "long_term")).write(item)
        return items

    def _store(self, tier: Tier) -> MemoryStore:
        return memory_store(
            self.profile,
            self.scope.resources,
            tier,
            self._masker,
            self.session.user,
            self.session.id,
        )


def memory_store(
    profile: Profile,
    resources: Resources,
    tier: Tier,
    masker: Masker,
    user: str | None,
    session_id: str,
) -> MemoryStore:
    """Return one memory tier. Without a user it is scoped to the session, so it is never shared."""
    if profile.memory is None or tier not in TIERS:
        raise ConfigError(
            f"This needs an agent with memory, and one of the tiers {', '.join(TIERS)}."
        )
    owner = ("user", user) if user is not None and tier != "working" else ("session", session_id)
    return resources.memory(profile.memory, tier, masker, profile.name, *owner)
