"""The one table of checks, and the loop that takes every kind of call through it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Literal

from maf_gateway import bodies, jsondata, media
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.checks import (
    answer,
    approval,
    approved_run,
    authenticate,
    budgets,
    custom,
    elicitation,
    files,
    fill,
    grants,
    handoff,
    idempotency,
    kill_switch,
    model,
    on_behalf_of,
    paths,
    personal_data,
    placeholders,
    provenance,
    quotas,
    reply_headers,
    resources,
    reveal,
    rules,
    schemas,
    scope,
    send,
    snapshot,
    stored_ids,
    task,
)
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, WriteConflict
from maf_gateway.relay import Relay

Check = Callable[[Call, Environment], Awaitable[None]]
Phase = Literal["request", "send", "input", "answer", "result", "finish"]

MODEL, HANDOFF, SNAPSHOT, UNDO = {Kind.MODEL}, {Kind.HANDOFF}, {Kind.SNAPSHOT}, {Kind.UNDO}
TOOL = {Kind.TOOL, Kind.STEP}
LOOKUP = {Kind.LOOKUP}
INTERNAL = SNAPSHOT | LOOKUP | UNDO
AGENT = TOOL | MODEL | HANDOFF
SENT = TOOL | MODEL | INTERNAL
ALL = AGENT | INTERNAL

# A replayed call skips "send". Each event of a tool's stream passes "result" by itself.
# So does each question of an MCP tool, and the user's answer to it passes "input".
CHECKS: tuple[tuple[Phase, Check, set[Kind]], ...] = (
    ("request", authenticate.authenticate, AGENT),
    ("request", kill_switch.agent_enabled, AGENT),
    ("request", task.task_open, AGENT),
    ("request", approved_run.still_approved, {Kind.TOOL}),
    ("request", grants.registered, TOOL | INTERNAL),
    ("request", grants.granted, TOOL),
    ("request", model.model_granted, MODEL),
    ("request", handoff.target, HANDOFF),
    ("request", kill_switch.enabled, SENT),
    ("request", on_behalf_of.has_user, SENT),
    ("request", model.prompt, MODEL),
    ("request", model.provider_tools, MODEL),
    ("request", stored_ids.own_references, MODEL),
    ("request", schemas.arguments, TOOL | INTERNAL),
    ("request", files.files, TOOL | INTERNAL),
    ("request", placeholders.restore, TOOL),
    ("request", reply_headers.follow_link, TOOL),
    ("request", reveal.reveal, TOOL),
    ("request", placeholders.placeholders, TOOL),
    ("request", fill.fill, TOOL | INTERNAL),
    ("request", schemas.input_schema, TOOL | INTERNAL),
    ("request", resources.resource_uri, TOOL | INTERNAL),
    ("request", personal_data.scan_request, ALL),
    ("request", rules.rules, AGENT),
    ("request", custom.custom_checks, AGENT),
    ("request", scope.in_scope, TOOL),
    ("request", provenance.trusted_arguments, TOOL),
    ("request", handoff.mask_message, HANDOFF),
    ("request", model.mask_prompt, MODEL),
    ("request", send.build_request, SENT),
    ("request", paths.own_path, TOOL | INTERNAL),
    ("request", approved_run.shared_claim, {Kind.TOOL}),
    ("request", idempotency.replay, TOOL | UNDO),
    ("send", task.prerequisites, TOOL),
    ("send", task.workspace_lock, TOOL | UNDO),
    ("send", approval.approval, TOOL),
    ("send", budgets.budgets, MODEL),
    ("send", quotas.quotas, TOOL | MODEL | LOOKUP),
    ("send", snapshot.snapshot, TOOL),
    ("send", on_behalf_of.user_credentials, SENT),
    ("send", kill_switch.still_enabled, SENT),
    ("send", authenticate.not_revoked, TOOL | MODEL | SNAPSHOT | LOOKUP),
    ("send", idempotency.claim, TOOL | UNDO),
    ("send", send.send, SENT),
    ("input", authenticate.authenticate, {Kind.TOOL}),
    ("input", kill_switch.agent_enabled, {Kind.TOOL}),
    ("input", elicitation.task_still_open, {Kind.TOOL}),
    ("input", grants.registered, {Kind.TOOL}),
    ("input", grants.granted, {Kind.TOOL}),
    ("input", kill_switch.enabled, {Kind.TOOL}),
    ("input", personal_data.scan_request, {Kind.TOOL}),
    ("input", rules.rules, {Kind.TOOL}),
    ("input", custom.custom_checks, {Kind.TOOL}),
    ("input", elicitation.no_new_hold, {Kind.TOOL}),
    ("answer", answer.usable, SENT),
    ("answer", model.model_reply, MODEL),
    ("result", schemas.output_schema, TOOL | INTERNAL),
    ("result", personal_data.scan_result, SENT),
    ("result", reply_headers.scan_headers, TOOL),
    ("result", model.invented_tools, MODEL),
    ("result", authenticate.not_revoked, TOOL | MODEL),
    ("result", rules.result_rules, TOOL),
    ("result", custom.custom_result_checks, TOOL),
    ("result", personal_data.mask_result, TOOL),
    ("result", reply_headers.mask_headers, TOOL),
    ("result", placeholders.note_masks, TOOL),
    ("finish", answer.succeeded, TOOL | INTERNAL),
    ("finish", placeholders.keep_read, TOOL),
    ("finish", task.progress, TOOL),
    ("finish", provenance.note_approved, TOOL),
    ("finish", provenance.confirmed, LOOKUP),
)

_PLANS = {
    kind: {
        phase: [check for at, check, kinds in CHECKS if at == phase and kind in kinds]
        for phase, _, _ in CHECKS
    }
    for kind in ALL
}


def run(call: Call, env: Environment) -> Awaitable[Outcome]:
    return env.handler.handle(call, partial(_decide, env))


async def _decide(env: Environment, call: Call) -> bytes:
    """A call that waited for a person, or met a write conflict, passes every check again."""
    while True:
        try:
            await _pass_through(call, env)
        except WriteConflict:
            await env.kill_switches.refresh()
        except Refusal as refusal:
            if not await approval.waited(call, env, refusal):
                _trace(call, refusal)
                await env.breaker.note(call, refusal)
                raise
        else:
            await env.breaker.note(call, None)
            if large := call.drop_scans():
                await bodies.work_on(len(call.output), jsondata.release, large)
            return call.output
        call.start_over(env.policy())


async def _pass_through(call: Call, env: Environment) -> None:
    plan, relay = _PLANS[call.kind], None
    if call.sink and call.kind in TOOL:
        relay = Relay(call, env, partial(_apply, plan["result"], call, env))
        call.on_event = relay.on_event
    if call.ask:
        of_question, of_answer = (partial(_apply, plan[at], env=env) for at in ("result", "input"))
        call.on_question = elicitation.Elicitation(call, env, of_question, of_answer).ask
    try:
        await _apply(plan["request"], call, env)
        if call.answer is None:
            await _apply(plan["send"], call, env)
        await _apply(plan["answer"], call, env)
    except Refusal as refusal:
        if call.agent.name and refusal.code not in (Code.ERR701, Code.ERR704, Code.ERR765):
            await personal_data.record_refused_request(call, env)
            # Whatever else is wrong with a call, its agent must hear that the task is closed.
            if call.kind in AGENT:
                await env.tasks.require_open(call)
        raise
    finally:
        while call.cleanups:
            await call.cleanups.pop()()
    if call.answer and call.answer.media_type == media.EVENTS and call.kind in TOOL:
        relay = relay or Relay(call, env, partial(_apply, plan["result"], call, env))
        await relay.finish(call.answer)
    else:
        await _apply(plan["result"], call, env)
    await _apply(plan["finish"], call, env)


async def _apply(checks: Iterable[Check], call: Call, env: Environment) -> None:
    for check in checks:
        call.check = check.__name__
        await check(call, env)


def _trace(call: Call, refusal: Refusal) -> None:
    """Adds a refusal to the trace, unless its check has already said why."""
    if call.trace is not None:
        said = {(entry.call_id, entry.check, entry.verdict) for entry in call.trace}
        if (call.id, call.check, refusal.code.decision) not in said:
            call.note(refusal.reason or refusal.detail, *refusal.at, verdict=refusal.code.decision)
