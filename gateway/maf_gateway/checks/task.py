"""What a call needs from its task, and what it leaves there."""

from __future__ import annotations

import time
from contextlib import suppress

from maf_gateway import media
from maf_gateway.admission.tickets import pause
from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.policy.compile.programs import Program
from maf_gateway.principal import Task
from maf_gateway.stores import fast

_POLL_S = 0.05


async def task_open(call: Call, env: Environment) -> None:
    """The task is not closed."""
    # Other calls look in the same trip to the store as their quotas, or when they are refused.
    if call.kind is Kind.HANDOFF or call.trace is not None:
        await env.tasks.require_open(call)


async def prerequisites(call: Call, env: Environment) -> None:
    """The tools that this one `requires` have succeeded in the task."""
    if not (required := call.tool.spec.requires):
        return
    at = ("tools", call.name, "requires")
    if call.task is None:
        detail = f"Name a task with MAF-Task-Id, and call {', '.join(required)} in it first."
        raise Refusal(Code.ERR754, detail, at=at, missing=required)
    while True:
        done = await env.fast.get(call.task.state("done"), required)
        if not (missing := [name for name in required if name not in done]):
            break
        if not call.wait_left_s:
            detail = f"Call {', '.join(missing)} in this task first."
            raise Refusal(Code.ERR754, detail, at=at, missing=missing)
        await pause(2 * _POLL_S)
    call.record.prerequisites = {name: by.decode() for name, by in done.items()}
    call.note(f"{', '.join(required)} has run", *at)


async def workspace_lock(call: Call, env: Environment) -> None:
    """Local tools change a task's workspace one at a time, so the audit has them in order."""
    tool = call.tool
    if not (isinstance(tool.runs, Program) and tool.effect != "read" and call.task):
        return
    lease = [fast.Quota(call.task.state("workspace"), fast.Kind.LEASE, 1, tool.longest_s)]
    deadline = time.monotonic() + tool.timeout_s
    while (taken := await env.fast.take(lease)).refused is not None:
        if time.monotonic() >= deadline:
            detail = "Another call is changing this task's workspace. Try again shortly."
            raise Refusal(Code.ERR741, detail, reason="concurrency", retry_after=1)
        await pause(_POLL_S)

    async def unlock() -> None:
        with suppress(Unavailable):
            await env.fast.give_back(taken.ticket, lease)

    call.cleanups.append(unlock)


async def progress(call: Call, env: Environment) -> None:
    """The task notes a prerequisite that has succeeded, and the values in its trusted fields."""
    tool, task, answer = call.tool, call.task, call.answer
    if not (task and answer) or (call.attempt and call.attempt.from_other_task):
        return
    if tool.trusted_fields and answer.status // 100 == 2 and answer.media_type != media.EVENTS:
        await env.trusted_values.note_result(call, task)
    # A 304 has no result, so no rule has judged one.
    if tool.is_prerequisite and answer.status != 304:
        by = (call.record.replay_of or call.id).encode()
        await env.fast.put(task.state("done"), {tool.name: by}, call.policy.task.ttl_s)


async def close_task(env: Environment, task: Task) -> None:
    await env.tasks.close(task)
    await env.vault.empty(task)
    await env.trusted_values.empty(task)
    await env.round_trips.reads.empty(task)
    await env.placeholders.origins.empty(task)


async def invented_tool(call: Call, env: Environment) -> Refusal:
    closed = ""
    if call.task:
        # Were this to end as ERR765, the agent would be told to retry, not to stop.
        with suppress(Unavailable):
            await close_task(env, call.task)
            closed = " The task is now closed."
    detail = f"No such tool is registered.{closed} Stop, and do not make up its result."
    return Refusal(Code.ERR711, detail, alert=True)
