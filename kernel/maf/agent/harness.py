"""The world around the loop: the prompt, the order of calls, the trace and the checkpoints.

What it takes from outside comes through `Outside`, which is live in a run and recorded in a replay.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Protocol

from maf import jsontext
from maf.agent import context
from maf.agent.profile import Profile
from maf.agent.session import Pending, Session, State
from maf.contracts import (
    Json,
    MemoryItem,
    Message,
    ModelReply,
    ModelRequest,
    ToolRequest,
    ToolResult,
)
from maf.errors import Halt, Suspended
from maf.traces.recorder import Recorder

MAX_CALLS_A_ROUND = 64

_SHOWN_OF_A_PROBLEM = ("code", "detail", "errors", "missing", "tool_status", "tool_body")
_SUMMARISE = (
    "Summarise this conversation in a few lines. Keep facts, ids and what was already done."
)


class Outside(Protocol):
    async def tools(self) -> list[Json]: ...

    async def complete(self, request: ModelRequest) -> ModelReply: ...

    async def call(self, request: ToolRequest, key: str) -> ToolResult: ...

    async def recall(self, session: Session) -> Sequence[MemoryItem]: ...

    async def remember(self, session: Session) -> Sequence[MemoryItem]: ...

    async def save(self, session: Session) -> None: ...


class Harness:
    def __init__(self, profile: Profile, outside: Outside, trace: Recorder) -> None:
        self.max_iterations = profile.max_iterations
        self.fault_in = profile.fault_in
        self._profile = profile
        self._outside = outside
        self._trace = trace
        self._offered: list[Json] | None = None
        self._traced_system = ""
        self._traced_results: dict[tuple[str, int], str] = {}
        """A result's message, masked: by its text, and the number of values seen by then."""

    async def recall(self, session: Session) -> None:
        if self._profile.memory:
            items = await self._outside.recall(session)
            self._trace.emit("memory.read", {"items": [asdict(item) for item in items]})
            if items:
                lines = "\n".join(f"- {item.content}" for item in items)
                session.run.recalled = context.fence("memory", lines, self._profile.budget.memory)

    async def remember(self, session: Session) -> None:
        if self._profile.memory:
            items = await self._outside.remember(session)
            self._trace.emit("memory.write", {"items": [asdict(item) for item in items]})

    async def think(self, session: Session) -> ModelReply:
        run, tools = session.run, await self._offer()
        new = session.messages[len(session.messages) - run.untraced :]
        await self._fit(session)
        system, messages = self._profile.system_prompt(), list(session.messages)
        # Untrusted text never goes in the system message, which models trust most.
        for at, preface in ((run.question, run.recalled), (0, session.earlier)):
            if preface:
                messages[at] = messages[at] | {"content": f"{preface}\n\n{messages[at]['content']}"}
        # A prompt is the messages of all earlier events, and these.
        prompt = self._as_traced(new)
        if system != self._traced_system:
            self._traced_system = system
            prompt |= self._trace.masked({"system": system})
            prompt["tools"] = [tool["function"]["name"] for tool in tools]
        request = ModelRequest([{"role": "system", "content": system}, *messages], tools)
        reply = await self._complete(session, "llm.call", request, prompt)
        # Asking again would meet the same limit, and a call that was cut may still parse.
        if reply.cut_short:
            raise Halt("MAX_TOKENS", "The model's reply was cut short. Raise its max_tokens.")
        if len(reply.calls) > MAX_CALLS_A_ROUND:
            raise Halt(
                "TOO_MANY_CALLS", f"The model asked for over {MAX_CALLS_A_ROUND} calls at once."
            )
        run.untraced = 0
        return reply

    async def act(self, session: Session) -> None:
        offered = {tool["function"]["name"] for tool in await self._offer()}
        unanswered = [pending for pending in session.run.pending if pending.content is None]
        budget = self._profile.budget
        room = min(budget.tool_result, budget.working // 2 // len(session.run.pending))
        # A name that was never offered goes first: if it is invented, nothing else should run.
        for pending in unanswered:
            if pending.call.name not in offered:
                await self._call(pending, room, offered=False)
        calls = [self._call(p, room, offered=True) for p in unanswered if p.content is None]
        if len(calls) == 1:
            return await calls[0]
        stops = [stop for stop in await asyncio.gather(*calls, return_exceptions=True) if stop]
        for stop in stops:
            if not isinstance(stop, Suspended):
                raise stop
        if stops:
            raise Suspended(
                [w for stop in stops if isinstance(stop, Suspended) for w in stop.waiting_for]
            )
        return None

    async def moved(self, session: Session, old: State) -> None:
        self._trace.emit("state.change", old=old.value, new=session.state.value)
        # The step that follows these two touches nothing outside, and is saved with its outcome.
        if session.state not in (State.OBSERVING, State.FINALIZING):
            await self._outside.save(session)
        if session.state is State.EXECUTING:
            await self._trace.flush()

    async def _offer(self) -> list[Json]:
        if self._offered is None:
            self._offered = self._profile.offer(await self._outside.tools())
        return self._offered

    def _as_traced(self, messages: Sequence[Message]) -> dict[str, Json]:
        """A result was masked as data, which is surer and cheaper than masking it again as text."""
        results, self._traced_results = self._traced_results, {}
        seen = self._trace.masker.values_seen
        ready = {
            at: results[key]
            for at, message in enumerate(messages)
            if (key := (message["content"], seen)) in results
        }
        rest = [m | {"content": None} if at in ready else m for at, m in enumerate(messages)]
        traced = self._trace.masked({"messages": rest})
        for at, content in ready.items() if "messages" in traced else ():
            traced["messages"][at]["content"] = content
        return traced

    async def _complete(
        self, session: Session, event: str, request: ModelRequest, traced_prompt: Json
    ) -> ModelReply:
        started = time.monotonic()
        try:
            reply = await self._outside.complete(request)
        except Halt as halt:
            self._trace.emit(event, {"failure": asdict(halt.failure)}, **traced_prompt)
            raise
        session.run.usage += reply.usage
        calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.calls]
        said = {"text": reply.text, "calls": calls, "cut_short": reply.cut_short}
        facts = traced_prompt | vars(reply.usage) | {"latency_ms": _ms_since(started)}
        self._trace.emit(event, {"reply": said, "raw": reply.raw}, **facts)
        return reply

    async def _call(self, pending: Pending, room: int, *, offered: bool) -> None:
        name, arguments, started = pending.call.name, None, time.monotonic()
        with suppress(ValueError):
            arguments = jsontext.loads(pending.call.arguments.strip() or "{}")
        asked = {
            "tool": name,
            "arguments": pending.call.arguments if arguments is None else arguments,
        }
        if offered and not isinstance(arguments, dict):
            result = ToolResult(
                "error", error={"code": "ERR721", "detail": "The arguments must be a JSON object."}
            )
        else:
            try:
                result = await self._outside.call(ToolRequest(name, arguments), pending.key)
            except Halt as halt:
                self._trace.emit(
                    "tool.call", asked | {"failure": asdict(halt.failure)}, key=pending.key
                )
                raise
        took_ms = _ms_since(started)
        traced = self._trace.masked(asked | {"data": result.data, "error": result.error})
        masked = None
        if "data" in traced:
            masked = ToolResult(result.status, traced.pop("data"), traced.pop("error"))
            traced["result"] = vars(masked)
        self._trace.emit("tool.call", key=pending.key, latency_ms=took_ms, **traced)
        problem = result.error or {}
        if result.status == "held":
            about: Json = {
                k: problem[k] for k in ("code", "approval_id", "first_call_id") if k in problem
            }
            raise Suspended(result.data or [{"agent": self._profile.name, "tool": name, **about}])
        pending.content = self._message(name, result, room)
        if masked:
            key = (pending.content, self._trace.masker.values_seen)
            self._traced_results[key] = self._message(traced["tool"], masked, room)

    def _message(self, name: str, result: ToolResult, room: int) -> str:
        other, problem = self._profile.delegates.get(name), result.error or {}
        shown = {"error": {key: problem[key] for key in _SHOWN_OF_A_PROBLEM if key in problem}}
        source = f"agent:{other.name}" if other else f"tool:{name}"
        return context.fence(source, shown if problem else result.data, room)

    async def _fit(self, session: Session) -> None:
        run, budget = session.run, self._profile.budget
        if context.tokens_in(run.message) > budget.working:
            raise Halt(
                "OVER_BUDGET", f"The message is over the working budget of {budget.working} tokens."
            )
        room = budget.working - context.tokens_in(session.earlier)
        if not context.overflow(session.messages, run.question, room):
            return
        # Making more room than is needed keeps the start of the prompt the same for a while.
        gone = set(context.overflow(session.messages, run.question, budget.working * 2 // 3))
        earlier = (
            "[Earlier messages were left out. Do not repeat calls that you may have made in them.]"
        )
        if budget.summarise:
            old = [session.earlier, *(session.messages[at] for at in sorted(gone))]
            asking = [
                {"role": "system", "content": f"{_SUMMARISE} {context.DATA_RULE}"},
                {"role": "user", "content": context.fence("conversation", old, budget.working)},
            ]
            reply = await self._complete(session, "context.summary", ModelRequest(asking), {})
            earlier = context.fence(
                "summary of earlier messages", reply.text or "", budget.working // 6
            )
        session.earlier = earlier
        session.messages = [m for at, m in enumerate(session.messages) if at not in gone]
        run.question -= sum(at < run.question for at in gone)
        self._trace.emit("context.drop", messages=len(gone))


def _ms_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 1)
