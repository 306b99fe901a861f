"""The agent loop, as a state machine. It does no I/O itself and leaves that to a `LoopHost`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

from maf.agent.session import Pending, Session, State
from maf.contracts import ModelReply
from maf.errors import Halt


class LoopHost(Protocol):
    """What the loop needs from its surroundings. `Harness` implements it."""

    max_iterations: int

    async def recall(self, session: Session) -> None: ...

    async def think(self, session: Session) -> ModelReply: ...

    async def act(self, session: Session) -> None:
        """Run the pending tool calls and store their results. Raises Suspended or Halt."""

    def validation_error(self, answer: str) -> str | None:
        """Return why the answer is not acceptable, or None if it is."""

    async def remember(self, session: Session) -> None: ...

    async def on_transition(self, session: Session, old: State) -> None:
        """Trace the change of state, and checkpoint the session."""


async def _take_input(session: Session, host: LoopHost) -> str:
    await host.recall(session)
    session.run.question = len(session.messages)
    _add(session, role="user", content=session.run.message)
    return "message"


async def _plan(session: Session, host: LoopHost) -> str:
    run = session.run
    if run.iterations >= host.max_iterations:
        cause = f" {run.rejected}" if run.rejected else ""
        raise Halt("MAX_ITERATIONS", f"There was no answer after {run.iterations} rounds.{cause}")
    reply = await host.think(session)
    run.iterations, run.rejected = run.iterations + 1, ""
    if not reply.calls:
        _add(session, role="assistant", content=reply.text or "")
        run.answer = reply.text
        return "answer"
    run.pending = [Pending(c, f"{run.id}-{run.iterations}-{n}") for n, c in enumerate(reply.calls)]
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in reply.calls
    ]
    _add(session, role="assistant", content=reply.text, tool_calls=calls)
    return "calls"


async def _execute(session: Session, host: LoopHost) -> str:
    await host.act(session)
    return "results"


async def _observe(session: Session, _: LoopHost) -> str:
    close_calls(session)
    return "observed"


async def _finalize(session: Session, host: LoopHost) -> str:
    run = session.run
    if error := host.validation_error(run.answer) if run.answer else "It is empty.":
        run.rejected = f"The last reply {'did not fit `output`' if run.answer else 'was empty'}."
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


def close_calls(session: Session) -> None:
    """Append the tool results in call order, whatever order they finished in."""
    for pending in session.run.pending:
        content = pending.content or "The run stopped. This call may or may not have happened."
        _add(session, role="tool", tool_call_id=pending.call.id, content=content)
    session.run.pending = []


def _add(session: Session, **message: object) -> None:
    session.messages.append(message)
    session.run.untraced += 1
