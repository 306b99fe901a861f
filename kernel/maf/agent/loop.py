"""The agent loop. It only thinks: all that touches the outside is the World's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

from maf.agent.session import Pending, Session, State
from maf.contracts import ModelReply
from maf.errors import Halt


class World(Protocol):
    max_iterations: int

    async def recall(self, session: Session) -> None: ...

    async def think(self, session: Session) -> ModelReply: ...

    async def act(self, session: Session) -> None:
        """Give each pending call its content. Raises Suspended or Halt."""

    def fault_in(self, answer: str) -> str | None: ...

    async def remember(self, session: Session) -> None: ...

    async def moved(self, session: Session, old: State) -> None:
        """Checkpoints the session."""


async def _take_input(session: Session, world: World) -> str:
    await world.recall(session)
    session.run.question = len(session.messages)
    _add(session, role="user", content=session.run.message)
    return "message"


async def _plan(session: Session, world: World) -> str:
    run = session.run
    if run.iterations >= world.max_iterations:
        cause = f" {run.rejected}" if run.rejected else ""
        raise Halt("MAX_ITERATIONS", f"There was no answer after {run.iterations} rounds.{cause}")
    reply = await world.think(session)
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


async def _execute(session: Session, world: World) -> str:
    await world.act(session)
    return "results"


async def _observe(session: Session, _: World) -> str:
    close_calls(session)
    return "observed"


async def _finalize(session: Session, world: World) -> str:
    run = session.run
    if fault := world.fault_in(run.answer) if run.answer else "It is empty.":
        run.rejected = f"The last reply {'did not fit `output`' if run.answer else 'was empty'}."
        run.answer = None
        _add(session, role="user", content=f"Your answer cannot be used. {fault} Answer again.")
        return "rejected"
    await world.remember(session)
    return "accepted"


_Step = Callable[[Session, World], Awaitable[str]]

STATES: dict[State, tuple[_Step, dict[str, State]]] = {
    State.WAITING_INPUT: (_take_input, {"message": State.PLANNING}),
    State.PLANNING: (_plan, {"calls": State.EXECUTING, "answer": State.FINALIZING}),
    State.EXECUTING: (_execute, {"results": State.OBSERVING}),
    State.OBSERVING: (_observe, {"observed": State.PLANNING}),
    State.FINALIZING: (_finalize, {"rejected": State.PLANNING, "accepted": State.WAITING_INPUT}),
}


async def advance(session: Session, world: World) -> None:
    """Until there is an answer. After Suspended or Halt, the session is where it stopped."""
    while True:
        old = session.state
        step, exits = STATES[old]
        session.state = exits[await step(session, world)]
        await world.moved(session, old)
        if session.state is State.WAITING_INPUT:
            return


def close_calls(session: Session) -> None:
    """Results enter the context in the order of their calls, however they finished."""
    for pending in session.run.pending:
        content = pending.content or "The run stopped. This call may or may not have happened."
        _add(session, role="tool", tool_call_id=pending.call.id, content=content)
    session.run.pending = []


def _add(session: Session, **message: object) -> None:
    session.messages.append(message)
    session.run.untraced += 1
