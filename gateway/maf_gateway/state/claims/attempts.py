"""Taking a claim, waiting for another call's, and settling it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.claim import (
    KEY_KEPT_S,
    Claim,
    ClaimAttempt,
    outcome_unknown,
    undone_key,
)
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.logs import log
from maf_gateway.state.claims.open_calls import OPEN, OpenCall, announced
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change, Record
from maf_gateway.stores.sealed import Sealed
from maf_gateway.upstreams.answer import Answer

_POLL_S = 0.05
_SETTLE_RETRY_S = 0.5
_SETTLE_RETRIES = 600
_MAX_UNSETTLED = 4096


class Claims:
    def __init__(self, stores: Stores) -> None:
        self._ledger, self._clock = stores.ledger, stores.clock
        self._claims = Sealed(stores.ledger, stores.keyring, Claim)
        self._fingerprints = stores.fingerprints
        self._attempts: dict[str, ClaimAttempt] = {}
        self._unsettled: set[asyncio.Task[None]] = set()

    def attempt_for(self, call: Call) -> ClaimAttempt | None:
        """None for a read without a key, which needs no claim."""
        if call.undoes:
            return self._attempt_to_undo(call, call.undoes)
        key, tool = call.idempotency_key, call.tool
        if key is None and tool.spec.idempotency_key == "required":
            detail = "Send an Idempotency-Key header with calls to this tool."
            raise Refusal(Code.ERR731, detail, at=("tools", tool.name, "idempotency_key"))
        if key is None and tool.effect == "read" and not tool.is_skill:
            return None
        of, agent = self._fingerprints.of, call.agent.name
        arguments = of("arguments", data=jsondata.encode_sorted(call.arguments))
        # A call in another task must not take the place of a skill that waits to resume.
        run = (call.task.key,) if tool.is_skill and call.task else ()
        name = (
            of("key", agent, tool.name, key)
            if key
            else of("retry", agent, tool.name, arguments, *run)
        )
        attempt = ClaimAttempt(
            key=f"claim/{name}",
            latest_key=None
            if tool.effect == "read"
            else f"latest/{of('latest', agent, tool.name)}",
            call_id=call.id,
            arguments=arguments,
            keyed=key is not None,
            upstream_key=name if key else of("upstream", call.id),
            kept_s=KEY_KEPT_S,
        )
        if tool.effect == "read":
            attempt.window_s = 0
        if tool.is_skill or call.parent:
            # Finished steps must outlast any approval that a later step waits for.
            attempt.kept_s += call.policy.approvals.ttl_s + call.policy.approvals.token_ttl_s
            attempt.renews = call.parent is not None
        return attempt

    def _attempt_to_undo(self, call: Call, change: str) -> ClaimAttempt:
        name = self._fingerprints.of("undo", change)
        kept_s = call.policy.task.rollback_s
        return ClaimAttempt(
            f"claim/{name}", None, call.id, change, True, name, kept_s, undoing=True
        )

    async def earlier_answer(self, call: Call, attempt: ClaimAttempt) -> Answer | None:
        """Replay the first outcome, waiting for it if need be. With None, the key is locked."""
        patience = call.tool.longest_s if call.wait_s is None else call.wait_s
        awaited = set()
        while True:
            if other := self._attempts.get(attempt.key):
                _require_same_arguments(attempt, other.arguments)
                awaited.add(other.call_id)
                await _wait(other.over, call.started + patience)
                continue
            attempt.found = await self._ledger.get(attempt.key)
            if claim := self._claims.open(attempt.key, attempt.found):
                if claim.state != "released":
                    _require_same_arguments(attempt, claim.arguments)
                if await claim.still_runs(self._ledger, self._clock.time()):
                    awaited.add(claim.call_id)
                    await _wait(None, call.started + patience)
                    continue
                if claim.state == "running" and attempt.found != await self._ledger.get(
                    attempt.key
                ):
                    continue  # Its owner settled it, and then stopped.
                if answer := await self._judge(call, attempt, claim, claim.call_id in awaited):
                    return answer
            if attempt.key not in self._attempts:
                self._attempts[attempt.key] = attempt
                return None

    async def claim(self, call: Call, attempt: ClaimAttempt, also: Sequence[Change]) -> bool:
        """Make the claim, a change's intent and `also` durable in one step, or none of them."""
        tool, record, now = call.tool, call.record, self._clock.time()
        attempt.claim = Claim(
            state="running",
            call_id=call.id,
            arguments=attempt.arguments,
            task=call.task.key if call.task else None,
            upstream_key=attempt.upstream_key,
            owner=self._ledger.replica,
            deadline=now + tool.longest_s,
            idempotent=tool.idempotent,
            definition=tool.definition,
        )
        attempt.sealed = self._claims.seal(attempt.key, attempt.claim)
        expiry = now + attempt.kept_s if tool.idempotent else None
        changes = [Change(attempt.key, attempt.found, attempt.sealed, expiry), *also]
        if attempt.latest_key:
            changes.append(Change.put(attempt.latest_key, call.id.encode(), now + KEY_KEPT_S))
        intent = None
        if tool.effect != "read" and not tool.is_skill:
            intent = replace(record, kind="intent", decision="allow").stored()
        if intent or not tool.idempotent:
            who = (record.agent, tool.name, record.task, record.task_shared)
            attempt.listed = msgspec.msgpack.encode(
                OpenCall(attempt.key, call.id, record.time, *who, attempt.kept_s)
            )
            until = attempt.claim.deadline if tool.idempotent else None
            changes.append(Change.put(OPEN + call.id, attempt.listed, until))
        if await self._ledger.commit(intent, changes):
            attempt.sending = True
        else:
            attempt.claim = None
        return attempt.sending

    async def settle(self, attempt: ClaimAttempt, record: Record, also: Sequence[Change]) -> None:
        """Write the call's record and its outcome in one step, and let duplicates go on."""
        try:
            await self._settle(attempt, record, also)
        except Unavailable:
            # Left running, the claim would attempt a known outcome into an unknown one.
            if attempt.claim and len(self._unsettled) < _MAX_UNSETTLED:
                retrying = asyncio.create_task(self._keep_settling(attempt, record, also))
                self._unsettled.add(retrying)
                retrying.add_done_callback(self._unsettled.discard)
            raise
        finally:
            self.give_up(attempt)

    def give_up(self, attempt: ClaimAttempt) -> None:
        if self._attempts.get(attempt.key) is attempt:
            del self._attempts[attempt.key]
            attempt.over.set()
            attempt.over = asyncio.Event()

    async def _judge(
        self, call: Call, attempt: ClaimAttempt, claim: Claim, awaited: bool
    ) -> Answer | None:
        if claim.state == "unknown" or (claim.state == "running" and not claim.idempotent):
            call.record.concerns = call.record.concerns or claim.call_id
            raise outcome_unknown(claim.call_id)
        same_task = claim.task == (call.task.key if call.task else None)
        unfinished = claim.state in ("running", "paused")
        is_retry = attempt.keyed or (
            same_task
            and (
                awaited
                or unfinished
                or (claim.answer is not None and claim.answer.resolved)
                or claim.latest == await self._latest(attempt)
            )
        )
        if not is_retry:
            return None
        if claim.state == "done" and await self._ledger.get(undone_key(claim.call_id)):
            if attempt.keyed:
                raise Refusal(Code.ERR732, "The call with this key has since been rolled back.")
            return None
        attempt.upstream_key = claim.upstream_key
        as_approved = same_task and claim.definition == call.tool.definition
        attempt.resumed = unfinished and as_approved and call.tool.is_skill
        attempt.charged = attempt.resumed and claim.charged
        if claim.state == "done":
            call.record.replay_of = claim.call_id
            attempt.from_other_task = not same_task
        return claim.answer

    async def _latest(self, attempt: ClaimAttempt) -> bytes | None:
        return await self._ledger.get(attempt.latest_key) if attempt.latest_key else None

    async def _settle(self, attempt: ClaimAttempt, record: Record, also: Sequence[Change]) -> None:
        if attempt.claim:
            ended = attempt.ended(attempt.claim)
            if not attempt.keyed:
                ended = replace(ended, latest=await self._latest(attempt))
            sealed = self._claims.seal(attempt.key, ended)
            changes = [
                Change(
                    attempt.key, attempt.sealed, sealed, attempt.expiry(ended, self._clock.time())
                ),
                *also,
            ]
            if attempt.listed:
                listed = announced(attempt.listed) if ended.state == "unknown" else None
                changes.append(Change.put(OPEN + attempt.call_id, listed))
            if await self._ledger.commit(record, changes):
                return
            found = await self._claims.get(attempt.key)
            if found and (found.call_id, found.state) == (ended.call_id, ended.state):
                return  # An earlier try landed, although it seemed to fail.
        elif (
            attempt.renews
            and (done := self._claims.open(attempt.key, attempt.found))
            and done.answer
        ):
            also = [*also, self._claims.put(attempt.key, done, self._clock.time() + attempt.kept_s)]
        await self._ledger.commit(record, also)

    async def _keep_settling(
        self, attempt: ClaimAttempt, record: Record, also: Sequence[Change]
    ) -> None:
        for _ in range(_SETTLE_RETRIES):
            await asyncio.sleep(_SETTLE_RETRY_S)
            with suppress(Unavailable):
                return await self._settle(attempt, record, also)
        log(logging.ERROR, "outcome_not_recorded", call_id=attempt.call_id)
        return None


def _require_same_arguments(attempt: ClaimAttempt, arguments: str) -> None:
    if arguments != attempt.arguments:
        detail = "This Idempotency-Key was used with other arguments. A new call needs a new key."
        raise Refusal(Code.ERR732, detail)


async def _wait(over: asyncio.Event | None, deadline: float) -> None:
    left = deadline - time.monotonic()
    if left <= 0:
        detail = "The same call is still running. Repeat it unchanged to get its outcome."
        raise Refusal(Code.ERR733, detail, retry_after=1)
    if over is None:
        await asyncio.sleep(min(left, _POLL_S))
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(left):
            await over.wait()
