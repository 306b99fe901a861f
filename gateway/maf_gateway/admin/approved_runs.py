"""Makes the approved calls of tools with `after_approval: run`, and stores how each one ended.

The queue's lease only saves work. It is the call's claim that lets it be sent once.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from maf_gateway import bodies, jsondata
from maf_gateway.admission.tickets import Ticket, use_ticket
from maf_gateway.bodies import Body
from maf_gateway.call import APPROVED_RUN_API, Call, Kind, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.logs import log
from maf_gateway.principal import StoredCaller
from maf_gateway.state import approved_runs
from maf_gateway.state.approvals import Approval, RunOutcome
from maf_gateway.state.approved_runs import QueueEntry, RunResult
from maf_gateway.stores.ledger import Change
from maf_gateway.webhooks import outbox

_AT_ONCE = 64
_LEASE_S = 10
_LONGEST_PAUSE_S = 60
_CLOSING_S = 1
# A call that was sent in time can have its outcome read for this long after its approval expired.
_GRACE_S = 3600


class RunQueue:
    def __init__(self, env: Environment, admit: Callable[[str], Ticket]) -> None:
        """`admit` counts a call against the share of the agent with that name."""
        self._env, self._admit = env, admit
        self._running: dict[str, asyncio.Task[None]] = {}
        self._leases: dict[str, Change] = {}

    async def start_due(self) -> None:
        env = self._env
        if env.handler.draining or env.stores.down:
            return
        page = await env.ledger.backend.scan(approved_runs.QUEUE, "", _AT_ONCE)
        later = approved_runs.key_at(env.clock.time())
        for key, stored in page.items():
            if key < later:
                await self._take(key, stored)

    async def close(self) -> None:
        """A run that is cut off here is taken up again once its lease ends."""
        if tasks := list(self._running.values()):
            await asyncio.wait(tasks, timeout=_CLOSING_S)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _take(self, key: str, stored: bytes) -> None:
        """Rescheduling is the lease: other replicas skip the run, and a crash does not lose it."""
        entry = msgspec.json.decode(stored, type=QueueEntry)
        name = entry.approval_id
        if name not in self._running and len(self._running) >= _AT_ONCE:
            return
        lease = approved_runs.scheduling(entry, self._env.clock.time() + _LEASE_S)
        if await self._env.ledger.commit(None, [Change(key, stored, None), lease]):
            self._leases[name] = lease
            if name not in self._running:
                self._running[name] = asyncio.create_task(self._run(entry))

    async def _run(self, entry: QueueEntry) -> None:
        env, name = self._env, entry.approval_id
        try:
            changes = []
            if (approval := await queued(env, name)) and (refusal := await self._try(approval)):
                changes = [_retrying(entry, approval, refusal, env.clock.time())]
            # This fails if the lease has passed to another replica, which then goes on.
            lease = self._leases[name]
            await env.ledger.commit(None, [Change(lease.key, lease.value, None), *changes])
        except Unavailable as error:
            log(logging.WARNING, "approved_run_delayed", approval_id=name, cause=str(error))
        except Exception as error:
            log(logging.ERROR, "approved_run_delayed", error, approval_id=name)
        finally:
            del self._running[name], self._leases[name]

    async def _try(self, approval: Approval) -> Refusal | None:
        """Returns the refusal, if the call is to be tried again."""
        await self._env.revocations.refresh()
        ticket = self._admit(approval.agent)
        use_ticket(ticket)
        try:
            outcome = await self._env.run(await call_for(self._env, approval))
            return await conclude(self._env, approval.id, outcome)
        finally:
            ticket.close()


async def queued(env: Environment, approval_id: str) -> Approval | None:
    found = await env.approvals.get(approval_id)
    return found.approval if found and found.approval.is_queued else None


async def call_for(env: Environment, approval: Approval) -> Call:
    assert approval.run
    policy, request = env.policy(), await env.approved_runs.request(approval.id)
    # The limits apply to a proxied body as it came, and its arguments may be larger than that.
    read_body = (
        partial(_decoded, request.body)
        if request.framing
        else partial(bodies.parse_body, request.body, policy.limits)
    )
    call = Call(Kind.TOOL, APPROVED_RUN_API, policy, None, read_body, approval.run.tool)
    call.stored_caller = StoredCaller(
        approval.id, approval.agent, approval.task, approval.user, approval.run.token_refs
    )
    call.body_bytes, call.idempotency_key = len(request.body), request.idempotency_key
    call.framing, call.traceparent = request.framing, request.traceparent
    return call


async def conclude(env: Environment, approval_id: str, outcome: Outcome) -> Refusal | None:
    """Ends the run and announces that in one step, or returns a refusal that calls for a retry."""
    call, result = outcome
    refusal = result if isinstance(result, Refusal) else None
    http = call.shown_head.document() if call.shown_head else None
    while (found := await env.approvals.require(approval_id)).approval.is_queued:
        approval = found.approval
        assert approval.run
        if refusal and _may_retry(refusal, approval, env.clock.time()):
            return refusal
        ending, code = _outcome(call, refusal, approval), refusal.code.name if refusal else None
        call_id = call.record.replay_of or call.id
        run = replace(approval.run, outcome=ending, code=code, call_id=call_id)
        ended = replace(approval, run=run)
        if approval.state == "approved":
            why = f"its call ended with {code}"
            ended = ended.expired(why) if refusal else replace(ended, state="spent")
        changes = [
            env.approvals.changing(found, ended),
            *env.approved_runs.ending(approval, RunResult.of(result, call.agent.level, http)),
            *outbox.announcing(
                call.policy,
                "approval.finished",
                **approval.subject | {"tool": run.tool},
                outcome=ending,
                code=code,
                call_id=call_id,
            ),
        ]
        if await env.ledger.commit(None, changes):
            break
    return None


def _may_retry(refusal: Refusal, approval: Approval, now: float) -> bool:
    until = approval.expires_at + (_GRACE_S if approval.state == "spent" else 0)
    return refusal.disposition == "retry" and not refusal.is_replayed and now < until


def _retrying(entry: QueueEntry, approval: Approval, refusal: Refusal, now: float) -> Change:
    """A try at the moment of expiry ends the run without delay."""
    pause = max(refusal.retry_after or 0, min(2**entry.attempts, _LONGEST_PAUSE_S))
    left = approval.expires_at - now
    due = now + min(pause, left if left > 0 else _LONGEST_PAUSE_S)
    return approved_runs.scheduling(replace(entry, attempts=entry.attempts + 1), due)


def _outcome(call: Call, refusal: Refusal | None, approval: Approval) -> RunOutcome:
    if refusal is None:
        return "succeeded"
    if refusal.code is Code.ERR751:
        return "held"
    # An earlier try spent the approval, and this one was refused before it could learn the outcome.
    is_unread = approval.state == "spent" and not (call.answer or "steps_done" in refusal.members)
    return "unknown" if is_unread or refusal.code is Code.ERR734 else "failed"


async def _decoded(data: bytes) -> Body:
    await bodies.reserve_to_parse(data)
    return Body(await bodies.work_on(len(data), jsondata.decode, data), len(data))
