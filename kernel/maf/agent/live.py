"""Runs an agent against the real gateway, model, memory and session store."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from maf.agent import context, loop
from maf.agent.completion import complete
from maf.agent.harness import Emit, Harness
from maf.agent.profile import START_SUB_AGENT, Profile, with_delegates
from maf.agent.results import session_result
from maf.agent.scope import Path, Scope, new_id
from maf.agent.session import Run, Session, State
from maf.agent.writes import set_scopes
from maf.contracts import (
    Json,
    MemoryItem,
    ModelReply,
    ModelRequest,
    Result,
    StreamEvent,
    ToolContext,
    ToolRequest,
    ToolResult,
)
from maf.errors import ConfigError, Halt, Suspended
from maf.functions import Report
from maf.masking import Masker
from maf.memory.facts import FORGET, REMEMBER, refused
from maf.traces.recorder import Recorder

if TYPE_CHECKING:
    from maf.agent.remembering import Remembering
    from maf.stores.state import StoredValue

_LIMIT_ERRORS = ("MAX_ITERATIONS", "MAX_TOKENS", "OVER_BUDGET", "REQUIRED_TOOL", "TOO_MANY_CALLS")

_log = logging.getLogger("maf")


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
        raise Halt.of(error)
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
    emit: Emit | None = None
    _granted: dict[str, Json] | None = None
    _since: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._masker = Masker(self.scope.resources.keys, self.session.personal)

    async def run_until_stopped(self) -> Result:
        """Run until the agent answers, fails, or has waited for a person as long as it may."""
        profile, session, run = self.profile, self.session, self.session.run
        ended = session.state is State.WAITING_INPUT and run.answer is not None
        if ended or (run.failure and not run.failure.resumable):
            return session_result(profile, session)
        ids = (run.trace_id, session.task_id, run.id, profile.traced_as)
        trace = Recorder(self.scope.resources.traces, self._masker, *ids, self.scope.listener)
        more = {"attached": run.attached, "held": session.held}
        trace.emit(
            "scheduler.start",
            {"message": run.message} | {k: msgspec.to_builtins(v) for k, v in more.items() if v},
            resumed=session.state is not State.WAITING_INPUT,
        )
        harness = Harness(profile, self, trace, self.emit)
        harness.max_iterations = self._max_iterations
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
            if run.failure.transient:
                self._since = time.monotonic()  # An outage's time is not the agent's.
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
        if self._granted is None:
            listed = await (await self.scope.client_for(self.profile)).tools()
            self._granted = {tool["name"]: tool for tool in listed}
            for name in self.profile.functions:
                if name not in self._granted:
                    _log.warning(
                        "%s is not granted %s now. See: maf policy", self.profile.name, name
                    )
                elif "runs_in" not in self._granted[name]:
                    raise ConfigError(f"The function {name} needs 'runs_in: client' in the policy.")
        return list(self._granted.values())

    async def complete(self, request: ModelRequest) -> ModelReply:
        emit = self.emit
        on_reset = (lambda: emit(StreamEvent("reset"))) if emit else None
        return await complete(self.profile, self.scope, request, on_reset)

    async def call(self, request: ToolRequest, key: str) -> ToolResult:
        profile, name, arguments = self.profile, request.tool_name, request.arguments
        if other := profile.delegates.get(name):
            return await self._delegate(other, arguments.get("message"), key)
        await self.tools()
        if name in (self._granted or ()):
            if profile.role and not profile.shows(name):
                detail = "You were not given this tool."
                return ToolResult("error", error={"code": "ERR702", "detail": detail})
        elif name == START_SUB_AGENT and profile.sub_agents:
            return await self._start_sub_agent(arguments, key)
        elif name in (REMEMBER, FORGET) and profile.memory and profile.memory.tools:
            return await self._memory.use_tool(self.session.run, name, arguments)

        async def run(admitted: Json, upstream_key: str) -> Report:
            scope, session_id = self.scope, self.session.id
            given = ToolContext(
                scope.user, scope.user_claims, scope.task_id, session_id, upstream_key
            )
            return await profile.functions[name].run(admitted, given)

        client = await self.scope.client_for(profile)
        return await client.call(request, key, run if name in profile.functions else None)

    async def _delegate(self, other: Profile, message: Json, key: str) -> ToolResult:
        if not (message and isinstance(message, str)):
            return refused("'message' must be text.")
        scope, path = self.scope, (*self.path, other.name)

        async def build_input() -> str:
            asked = await scope.hand_off(self.profile, other, message_id=key, payload=message)
            return self._asking(asked, other)

        async def ask() -> Json:
            await scope.count_hop(key, path, message)
            result = await run_nested(other, scope, key, build_input, path)
            answer = await scope.hand_off(
                other, self.profile, message_id=key, payload=result.output
            )
            self.session.run.usage += result.usage
            return answer

        return await _as_tool_result(ask())

    async def _start_sub_agent(self, arguments: Json, key: str) -> ToolResult:
        """It has this agent's token, so the gateway's grants and budgets cover both together."""
        run, task, tools = self.session.run, arguments.get("task"), arguments.get("tools", [])
        own = [name for name in self._granted or () if self.profile.shows(name)]
        if not (task and isinstance(task, str) and isinstance(tools, list)):
            return refused("'task' is text, and 'tools' is a list.")
        if not all(name in own for name in tools):
            return refused(f"'tools' must be among: {', '.join(own)}.")
        # One model call is kept, with which this agent can answer.
        left, asked = (
            self._max_iterations - run.iterations_used - 1,
            arguments.get("max_iterations"),
        )
        share = min(asked if type(asked) is int else max(left // 2, 1), left)
        if run.lent.setdefault(key, max(share, 0)) < 1:
            return refused("There is no budget left for a sub-agent.")
        other = self.profile.confined("sub-agent", tools, max_iterations=run.lent[key], output=None)

        async def build_input() -> str:
            return self._asking(task, other)

        async def ask() -> Json:
            result = await run_nested(other, self.scope, key, build_input, (*self.path, other.name))
            run.usage += result.usage
            run.lent[key] = sum(message["role"] == "assistant" for message in result.messages)
            return result.output

        return await _as_tool_result(ask())

    def _asking(self, message: Json, other: Profile) -> str:
        room = other.budget.working // 2
        wrapped = context.wrap_untrusted(f"agent:{self.profile.name}", message, room)
        return f"Another agent asks for your help.\n{wrapped}"

    async def recall(self, session: Session) -> Sequence[MemoryItem]:
        return await self._memory.recall(session.run)

    async def remember(self, session: Session) -> Sequence[MemoryItem]:
        return await self._memory.consolidate(session.run)

    @property
    def _max_iterations(self) -> int:
        own = self.profile.max_iterations
        return min(own, self.scope.max_iterations or own)

    @cached_property
    def _memory(self) -> Remembering:
        from maf.agent.remembering import Remembering

        return Remembering(
            self.profile, self.scope, self._masker, self.session.user, self.session.id
        )


async def _as_tool_result(asking: Awaitable[Json]) -> ToolResult:
    try:
        return ToolResult("ok", await asking)
    except Suspended as suspended:
        return ToolResult("held", suspended.waiting_for)
    except Halt as halt:
        if (failure := halt.failure).code not in ("ERR703", *_LIMIT_ERRORS):
            raise
        return ToolResult("error", error={"code": failure.code, "detail": failure.message})
