"""The agent loop, as a state machine. It does no I/O itself and leaves that to a `LoopHost`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from maf import jsontext
from maf.agent.context import PROVIDER_FIELDS
from maf.agent.session import Pending, Run, Session, State
from maf.contracts import ModelReply, ToolCall
from maf.errors import Halt, SessionError, Suspended

_STILL_HELD = "This call waits for a person. Do not repeat it: you will be told how it ends."


class LoopHost(Protocol):
    """What the loop needs from its surroundings. `Harness` implements it."""

    max_iterations: int

    async def settle(self, session: Session) -> list[str]:
        """Try the calls that earlier runs left held, and return what to tell the model of them."""

    async def recall(self, session: Session) -> None: ...

    async def think(self, session: Session) -> ModelReply: ...

    async def act(self, session: Session) -> None:
        """Run the pending tool calls and store their results. Raises Suspended or Halt."""

    def objection(self, session: Session) -> str | None:
        """Return why the run's answer is not acceptable, or None if it is. May raise Halt."""

    async def remember(self, session: Session) -> None: ...

    async def on_transition(self, session: Session, old: State) -> None:
        """Trace the change of state, and checkpoint the session."""


async def _take_input(session: Session, host: LoopHost) -> str:
    run = session.run
    await host.recall(session)
    notes = await host.settle(session)
    if session.held and not (notes or run.from_user):
        raise Suspended(session.waiting_for)
    run.question = len(session.messages)
    _add(
        session, role="user", content="\n\n".join(filter(None, (*notes, run.message, run.attached)))
    )
    return "message"


async def _plan(session: Session, host: LoopHost) -> str:
    run = session.run
    if run.iterations_used >= host.max_iterations:
        cause = f" {run.rejected}" if run.rejected else ""
        raise Halt("MAX_ITERATIONS", f"There was no answer after {run.iterations} rounds.{cause}")
    reply = await host.think(session)
    run.iterations, run.rejected = run.iterations + 1, ""
    own = {PROVIDER_FIELDS: reply.provider_fields} if reply.provider_fields else {}
    if not reply.calls:
        _add(session, role="assistant", content=reply.text or "", **own)
        run.answer = reply.text
        return "answer"
    run.pending = [
        Pending(call, _held_key(session, call) or f"{run.id}-{run.iterations}-{number}")
        for number, call in enumerate(reply.calls)
    ]
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in reply.calls
    ]
    _add(session, role="assistant", content=reply.text, tool_calls=calls, **own)
    return "calls"


def _held_key(session: Session, call: ToolCall) -> str | None:
    """A model that asks again for a held call gets that call, and not a second one."""
    for held in session.held:
        with suppress(ValueError):
            is_alike = jsontext.loads(held.call.arguments) == jsontext.loads(call.arguments)
            if is_alike and held.call.name == call.name:
                session.held.remove(held)
                return held.key
    return None


async def _execute(session: Session, host: LoopHost) -> str:
    await host.act(session)
    return "results"


async def _observe(session: Session, _: LoopHost) -> str:
    close_calls(session)
    return "observed"


async def _finalize(session: Session, host: LoopHost) -> str:
    run = session.run
    if error := host.objection(session):
        run.answer = None
        _add(session, role="user", content=f"Your answer cannot be used. {error} Answer again.")
        return "rejected"
    await host.remember(session)
    return "accepted"


_Handler = Callable[[Session, LoopHost], Awaitable[str]]

STATES: dict[State, tuple[_Handler, dict[str, State]]] = {
    State.WAITING_INPUT: (_take_input, {"message": State.PLANNING}),
    State.PLANNING: (_plan, {"calls": State.EXECUTING, "answer": State.FINALIZING}),
    State.EXECUTING: (_execute, {"results": State.OBSERVING}),
    State.OBSERVING: (_observe, {"observed": State.PLANNING}),
    State.FINALIZING: (_finalize, {"rejected": State.PLANNING, "accepted": State.WAITING_INPUT}),
}


async def advance(session: Session, host: LoopHost) -> None:
    """Run until there is an answer. After Suspended or Halt, the session can resume from here."""
    while True:
        old = session.state
        handler, transitions = STATES[old]
        session.state = transitions[await handler(session, host)]
        await host.on_transition(session, old)
        if session.state is State.WAITING_INPUT:
            return


def begin_run(session: Session, run: Run) -> None:
    """A call that is held stays so, and is tried again before each later message."""
    last = session.run
    if not (session.state is State.WAITING_INPUT or last.failure or last.waiting_for):
        raise SessionError("This session's last message is not answered yet. Resume it first.")
    for pending in last.pending:
        if pending.content is None and (waits := pending.waits or last.waiting_for):
            session.held.append(Pending(pending.call, pending.key, None, waits))
            pending.content = _STILL_HELD
    close_calls(session)
    session.state, session.run = State.WAITING_INPUT, run


def close_calls(session: Session) -> None:
    """Append the tool results in call order, whatever order they finished in."""
    for pending in session.run.pending:
        content = pending.content or "The run stopped. This call may or may not have happened."
        _add(session, role="tool", tool_call_id=pending.call.id, content=content)
    session.run.pending = []


def _add(session: Session, **message: object) -> None:
    session.messages.append(message)
    session.run.untraced += 1
