"""Replays a trace against the current agent, without calling a model, the gateway or a tool."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from maf import jsontext
from maf.agent import loop
from maf.agent.agent import Agent
from maf.agent.harness import Harness
from maf.agent.profile import Profile
from maf.agent.results import session_result
from maf.agent.session import Pending, Run, Session
from maf.contracts import (
    AgentEvent,
    Json,
    MemoryItem,
    ModelReply,
    ModelRequest,
    ToolCall,
    ToolRequest,
    ToolResult,
)
from maf.errors import Halt, SessionError, Suspended
from maf.masking import Masker
from maf.memory.facts import REMEMBER
from maf.stores.keys import Keys
from maf.traces.recorder import Recorder
from maf.traces.store import Row

_COMPARED = ("llm.call", "tool.call", "memory.read", "memory.write", "scheduler.end")


@dataclass(frozen=True)
class Divergence:
    step: int
    what: str
    recorded: Json
    now: Json

    def __str__(self) -> str:
        then, now = jsontext.dumps(self.recorded), jsontext.dumps(self.now)
        return f"Step {self.step} differs in {self.what}.\n  recorded: {then}\n  now:      {now}"


class _Diverged(Exception):
    def __init__(self, divergence: Divergence) -> None:
        self.divergence = divergence


async def replay(agent: Agent, trace: str | Sequence[Row]) -> Divergence | None:
    """Return the first divergence of the agent's runs from a trace, given as an id or as rows."""
    async with agent._runtime as resources:
        rows = await resources.traces.of_trace(trace) if isinstance(trace, str) else trace
        keys = resources.keys
    runs: dict[str, list[AgentEvent]] = {}
    for row in rows:
        if row.agent == agent.name:
            runs.setdefault(row.run_id, []).append(row.event())
    if not (
        runs := {
            run: events for run, events in runs.items() if events[0].event_type == "scheduler.start"
        }
    ):
        raise SessionError(f"There is no such trace with a run of {agent.name}.")
    if any("withheld" in event.payload for events in runs.values() for event in events):
        raise SessionError("A part of this trace could not be masked, and so was not kept.")
    try:
        for run_id, events in runs.items():
            await _Recording(agent._profile, keys, events).play(run_id)
    except _Diverged as diverged:
        return diverged.divergence
    return None


class _Recording:
    """Implements `Effects` from one recorded run, and compares each new event with it."""

    def __init__(self, profile: Profile, keys: Keys, events: Sequence[AgentEvent]) -> None:
        self._profile = profile
        self._masker = Masker(keys)
        self._events = events
        self._remaining = deque(_without_retries(events))
        self._step = 0
        offered = [e.payload["tools"] for e in events if "tools" in e.payload]
        self._offered: list[str] = offered[0] if offered else []
        # A trace of release 0.1.0 has no tools for memory.
        if profile.memory and "tools" not in profile.memory.model_fields_set:
            memory = profile.memory.model_copy(update={"tools": REMEMBER in self._offered})
            self._profile = replace(profile, memory=memory)
        self._calls = {e.payload["key"]: e for e in self._remaining if e.event_type == "tool.call"}

    async def play(self, run_id: str) -> None:
        start = self._events[0].payload
        run = Run(
            run_id, "", start["message"], bool(start["message"]), attached=start.get("attached", "")
        )
        held = msgspec.convert(start.get("held", []), list[Pending])
        session = Session("replay", None, "", run, held=held)
        trace = Recorder(None, self._masker, "", "", run_id, self._profile.name, self._compare)
        try:
            await loop.advance(session, Harness(self._profile, self, trace))
        except Halt as halt:
            session.run.failure = halt.failure
        except Suspended as suspended:
            session.run.waiting_for = suspended.waiting_for
        result = session_result(self._profile, session)
        code = result.error.code if result.error else None
        trace.emit(
            "scheduler.end", {"summary": result.summary}, status=result.status.value, code=code
        )

    async def tools(self) -> list[Json]:
        built_in = {tool["function"]["name"] for tool in self._profile.tool_definitions([])}
        own = (name for name in self._offered if name not in built_in)
        return [{"name": name, "description": "", "input_schema": {}} for name in own]

    async def complete(self, request: ModelRequest) -> ModelReply:
        if not request.tools and request.messages[0]["content"] != self._profile.system_prompt():
            return ModelReply("A summary.")
        reply = self._outcome(self._next("llm.call"))["reply"]
        return ModelReply(
            reply["text"],
            [ToolCall(**call) for call in reply["calls"]],
            cut_short=reply["cut_short"],
        )

    async def call(self, request: ToolRequest, key: str) -> ToolResult:
        return ToolResult(
            **self._outcome(self._calls.get(key) or self._next("tool.call"))["result"]
        )

    async def recall(self, session: Session) -> Sequence[MemoryItem]:
        return [MemoryItem(**item) for item in self._next("memory.read").payload["items"]]

    async def remember(self, session: Session) -> Sequence[MemoryItem]:
        return [MemoryItem(**item) for item in self._next("memory.write").payload["items"]]

    async def save(self, session: Session) -> None:
        pass

    def _next(self, event_type: str) -> AgentEvent:
        found = self._remaining[0] if self._remaining else None
        if found and found.event_type == event_type:
            return found
        if found and found.payload.get("code") == "TIMEOUT":
            raise Halt("TIMEOUT", "")
        recorded = found.event_type if found else "the end of the trace"
        raise _Diverged(Divergence(self._step + 1, "what happens", recorded, event_type))

    def _outcome(self, event: AgentEvent) -> Json:
        if failure := event.payload.get("failure"):
            raise Halt(failure["code"], failure["message"])
        return event.payload

    def _compare(self, event: AgentEvent) -> None:
        if event.event_type not in _COMPARED:
            return
        recorded = self._calls.get(event.payload.get("key")) or self._next(event.event_type)
        self._remaining.remove(recorded)
        self._step += 1
        now, then = _comparable_fields(event), _comparable_fields(recorded)
        for what in now:
            if now[what] != then.get(what):
                raise _Diverged(
                    Divergence(self._step, f"{event.event_type}: {what}", then.get(what), now[what])
                )


def _without_retries(events: Sequence[AgentEvent]) -> list[AgentEvent]:
    """Return the events to compare, omitting each hold or failure that was later retried."""
    kept: dict[object, AgentEvent] = {}
    system: dict[str, Json] = {}
    for number, event in enumerate(events):
        payload = event.payload
        failed = event.event_type == "llm.call" and "failure" in payload
        retried = failed and any(e.event_type == "llm.call" for e in events[number + 1 :])
        if event.event_type == "llm.call":
            system |= {key: payload[key] for key in ("system", "tools") if key in payload}
            payload.update(system)
        if event.event_type in _COMPARED and not retried:
            name = payload.get("key") or (
                number if event.event_type == "llm.call" else event.event_type
            )
            kept.pop(name, None)
            kept[name] = event
    return list(kept.values())


def _comparable_fields(event: AgentEvent) -> dict[str, Json]:
    """Return the fields that depend on the agent's settings and code, and not on the recording."""
    payload = event.payload
    fields: dict[str, Json] = {
        key: payload[key]
        for key in ("system", "tools", "tool", "arguments", "status", "code")
        if key in payload
    }
    if "messages" in payload:
        fields["messages"] = [
            m["content"] if m["role"] == "user" else m["role"] for m in payload["messages"]
        ]
    if payload.get("status") == "COMPLETED":
        fields["summary"] = payload["summary"]
    return fields
