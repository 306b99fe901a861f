"""What a caller gets from a session."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from maf import jsontext
from maf.agent import context
from maf.agent.output import strip_code_fence
from maf.agent.profile import Profile
from maf.agent.scope import Scope
from maf.agent.session import Session, State
from maf.contracts import Json, Result, Status
from maf.errors import Halt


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
    messages = list(map(context.plain, session.messages[run.question :])) if run.iterations else []
    return Result(
        status, summary, output, run.failure, session.waiting_for, *ids, run.usage, messages
    )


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
