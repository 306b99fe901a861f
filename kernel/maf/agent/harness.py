"""The loop's host, which builds prompts, orders tool calls, traces and checkpoints.

Model, tool, memory and session I/O goes through `Effects`. `LiveRun` implements it for a real run,
and the replayer implements it from a recorded trace.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Protocol

from maf import jsontext
from maf.agent import context
from maf.agent.gateway_client import for_model
from maf.agent.profile import Profile
from maf.agent.session import Pending, Run, Session, State
from maf.contracts import (
    Json,
    MemoryItem,
    Message,
    ModelReply,
    ModelRequest,
    StreamEvent,
    ToolRequest,
    ToolResult,
)
from maf.errors import Halt, Suspended
from maf.traces.recorder import Recorder

MAX_CALLS_PER_ROUND = 64

Emit = Callable[[StreamEvent], None]

_SUMMARY_PROMPT = (
    "Summarise this conversation in a few lines. Keep facts, ids and what was already done."
)


class Effects(Protocol):
    """The I/O that a run performs."""

    async def tools(self) -> list[Json]: ...

    async def complete(self, request: ModelRequest) -> ModelReply: ...

    async def call(self, request: ToolRequest, key: str) -> ToolResult: ...

    async def recall(self, session: Session) -> Sequence[MemoryItem]: ...

    async def remember(self, session: Session) -> Sequence[MemoryItem]: ...

    async def save(self, session: Session) -> None: ...


class Harness:
    """Implements `LoopHost` for one run of one agent."""

    def __init__(
        self, profile: Profile, effects: Effects, trace: Recorder, emit: Emit | None = None
    ) -> None:
        self.max_iterations = profile.max_iterations
        self._emit = emit
        self._profile = profile
        self._effects = effects
        self._trace = trace
        self._offered: list[Json] | None = None
        self._traced_system = ""
        self._traced_results: dict[tuple[str, int], str] = {}
        """Masked tool messages, keyed by their plain text and the number of values seen by then."""

    async def settle(self, session: Session) -> list[str]:
        for pending in (pending for pending in session.held if pending.content is None):
            with suppress(Suspended):
                await self._call(session.run, pending, self._profile.budget.tool_result)
        ended = [pending for pending in session.held if pending.content is not None]
        session.held = [pending for pending in session.held if pending.content is None]
        return [
            f"The call of {one.call.name} that was held has ended: {one.content}" for one in ended
        ]

    def objection(self, session: Session) -> str | None:
        run, profile = session.run, self._profile
        if missing := ", ".join(self._missing(run)):
            if run.was_reminded:
                raise Halt("REQUIRED_TOOL", f"A required tool has not succeeded: {missing}.")
            run.was_reminded, run.rejected = True, "The last reply lacked a required tool."
            return f"It needs a successful call of {missing} first."
        error = profile.validation_error(run.answer) if run.answer else "It is empty."
        if error:
            run.rejected = (
                f"The last reply {'did not fit `output`' if run.answer else 'was empty'}."
            )
            self._say(StreamEvent("reset"))
        return error

    def _missing(self, run: Run) -> list[str]:
        return [name for name in self._profile.required if not run.succeeded.get(name)]

    def _say(self, event: StreamEvent) -> None:
        if self._emit:
            self._emit(event)

    async def recall(self, session: Session) -> None:
        if self._profile.memory:
            items = await self._effects.recall(session)
            self._trace.emit("memory.read", {"items": [asdict(item) for item in items]})
            if items:
                lines = "\n".join(f"- {item.content}" for item in items)
                session.run.recalled = context.wrap_untrusted(
                    "memory", context.without_placeholders(lines), self._profile.budget.memory
                )

    async def remember(self, session: Session) -> None:
        if self._profile.memory:
            items = await self._effects.remember(session)
            self._trace.emit("memory.write", {"items": [asdict(item) for item in items]})

    async def think(self, session: Session) -> ModelReply:
        run, tools = session.run, await self._tool_definitions()
        new = session.messages[len(session.messages) - run.untraced :]
        await self._trim_context(session)
        system, messages = self._profile.system_prompt(), list(session.messages)
        # Untrusted text never goes in the system message, which models trust most.
        for at, preface in ((run.question, run.recalled), (0, session.earlier)):
            if preface:
                messages[at] = messages[at] | {"content": f"{preface}\n\n{messages[at]['content']}"}
        # Only new messages are traced. Earlier events hold the rest of the prompt.
        prompt = self._as_traced(list(map(context.plain, new)))
        if system != self._traced_system:
            self._traced_system = system
            prompt |= self._trace.masked({"system": system})
            prompt["tools"] = [tool["function"]["name"] for tool in tools]
        # Until the required tools have succeeded, the text may be an answer that is made up.
        may_answer = not self._missing(run)
        request = ModelRequest(
            [{"role": "system", "content": system}, *messages],
            tools,
            self._profile.output.schema if self._profile.output else None,
            (lambda text: self._say(StreamEvent("text", text)))
            if self._emit and may_answer
            else None,
            is_answering=may_answer and bool(run.rejected),
        )
        reply = await self._complete(session, "llm.call", request, prompt)
        # A retry would hit the same limit, and a truncated call may still parse as valid JSON.
        if reply.cut_short:
            raise Halt("MAX_TOKENS", "The model's reply was cut short. Raise its max_tokens.")
        if len(reply.calls) > MAX_CALLS_PER_ROUND:
            raise Halt(
                "TOO_MANY_CALLS", f"The model asked for over {MAX_CALLS_PER_ROUND} calls at once."
            )
        run.untraced = 0
        return reply

    async def act(self, session: Session) -> None:
        offered = {tool["function"]["name"] for tool in await self._tool_definitions()}
        unanswered = [pending for pending in session.run.pending if pending.content is None]
        budget = self._profile.budget
        max_tokens = min(budget.tool_result, budget.working // 2 // len(session.run.pending))
        # Unknown tool names go first: if the model invented one, no other call should run.
        for pending in unanswered:
            if pending.call.name not in offered:
                await self._call(session.run, pending, max_tokens, offered=False)
        calls = [self._call(session.run, p, max_tokens) for p in unanswered if p.content is None]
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

    async def on_transition(self, session: Session, old: State) -> None:
        self._trace.emit("state.change", old=old.value, new=session.state.value)
        # The next transition calls no model or tool, so its checkpoint covers these two states.
        if session.state not in (State.OBSERVING, State.FINALIZING):
            await self._effects.save(session)
        if session.state is State.EXECUTING:
            await self._trace.flush()

    async def _tool_definitions(self) -> list[Json]:
        if self._offered is None:
            self._offered = self._profile.tool_definitions(await self._effects.tools())
        return self._offered

    def _as_traced(self, messages: Sequence[Message]) -> dict[str, Json]:
        """Mask messages for the trace.

        Tool results reuse the masking done on their structured form, which is more accurate and
        cheaper than masking them again as text.
        """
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
            reply = await self._effects.complete(request)
        except Halt as halt:
            self._trace.emit(event, {"failure": asdict(halt.failure)}, **traced_prompt)
            raise
        session.run.usage += reply.usage
        calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.calls]
        traced_reply = {"text": reply.text, "calls": calls, "cut_short": reply.cut_short}
        fields = traced_prompt | vars(reply.usage) | {"latency_ms": _ms_since(started)}
        self._trace.emit(event, {"reply": traced_reply, "raw": reply.raw}, **fields)
        return reply

    async def _call(
        self, run: Run, pending: Pending, max_tokens: int, *, offered: bool = True
    ) -> None:
        self._say(StreamEvent("tool_call", call=pending.call))
        name, arguments, started = pending.call.name, None, time.monotonic()
        with suppress(ValueError):
            arguments = jsontext.loads(pending.call.arguments.strip() or "{}")
        call_fields = {
            "tool": name,
            "arguments": pending.call.arguments if arguments is None else arguments,
        }
        if offered and not isinstance(arguments, dict):
            result = ToolResult(
                "error", error={"code": "ERR721", "detail": "The arguments must be a JSON object."}
            )
        else:
            try:
                result = await self._effects.call(ToolRequest(name, arguments), pending.key)
            except Halt as halt:
                self._trace.emit(
                    "tool.call", call_fields | {"failure": asdict(halt.failure)}, key=pending.key
                )
                raise
        took_ms = _ms_since(started)
        traced = self._trace.masked(call_fields | {"data": result.data, "error": result.error})
        masked = None
        if "data" in traced:
            masked = ToolResult(result.status, traced.pop("data"), traced.pop("error"))
            traced["result"] = vars(masked)
        self._trace.emit("tool.call", key=pending.key, latency_ms=took_ms, **traced)
        problem, run.succeeded[name] = result.error or {}, result.status == "ok"
        self._say(StreamEvent("tool_result", call=pending.call, tool_result=result))
        if result.status == "held":
            ids: Json = {
                k: problem[k] for k in ("code", "approval_id", "first_call_id") if k in problem
            }
            pending.waits = result.data or [{"agent": self._profile.name, "tool": name, **ids}]
            raise Suspended(pending.waits)
        pending.content, pending.waits = self._message(name, result, max_tokens), []
        if masked:
            key = (pending.content, self._trace.masker.values_seen)
            self._traced_results[key] = self._message(traced["tool"], masked, max_tokens)

    def _message(self, name: str, result: ToolResult, max_tokens: int) -> str:
        other, problem = self._profile.delegates.get(name), result.error or {}
        shown = for_model(problem) if problem else result.data
        source = f"agent:{other.name}" if other else f"tool:{name}"
        return context.wrap_untrusted(source, shown, max_tokens)

    async def _trim_context(self, session: Session) -> None:
        """Drop or summarise the oldest messages if the conversation exceeds the working budget."""
        run, budget = session.run, self._profile.budget
        if context.estimate_tokens(run.message) > budget.working:
            raise Halt(
                "OVER_BUDGET", f"The message is over the working budget of {budget.working} tokens."
            )
        max_tokens = budget.working - context.estimate_tokens(session.earlier)
        if not context.messages_to_drop(session.messages, run.question, max_tokens):
            return
        # Dropping more than is needed keeps the prompt's prefix stable for several rounds.
        dropped = set(
            context.messages_to_drop(session.messages, run.question, budget.working * 2 // 3)
        )
        earlier = (
            "[Earlier messages were left out. Do not repeat calls that you may have made in them.]"
        )
        if budget.summarise:
            old = [session.earlier, *(session.messages[at] for at in sorted(dropped))]
            summary_messages = [
                {"role": "system", "content": f"{_SUMMARY_PROMPT} {context.UNTRUSTED_DATA_NOTICE}"},
                {
                    "role": "user",
                    "content": context.wrap_untrusted("conversation", old, budget.working),
                },
            ]
            reply = await self._complete(
                session, "context.summary", ModelRequest(summary_messages), {}
            )
            earlier = context.wrap_untrusted(
                "summary of earlier messages", reply.text or "", budget.working // 6
            )
        session.earlier = earlier
        session.messages = [m for at, m in enumerate(session.messages) if at not in dropped]
        run.question -= sum(at < run.question for at in dropped)
        self._trace.emit("context.drop", messages=len(dropped))


def _ms_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 1)
