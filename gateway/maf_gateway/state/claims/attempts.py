"""Taking a claim, waiting for another call's, and settling it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from maf_gateway.admission.tickets import CallerLeft, current_ticket
from maf_gateway.call import Call
from maf_gateway.claim import Claim, ClaimAttempt, Delivery, outcome_unknown, undone_key
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.logs import log
from maf_gateway.state.claims import naming
from maf_gateway.state.claims.blind_retries import BlindRetries
from maf_gateway.state.claims.interruptions import Interruptions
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
    def __init__(self, stores: Stores, interruptions: Interruptions) -> None:
        self._ledger, self._clock = stores.ledger, stores.clock
        self._claims = Sealed(stores.ledger, stores.keyring, Claim)
        self._fingerprints = stores.fingerprints
        self._blind = BlindRetries(stores, interruptions)
        self._attempts: dict[str, ClaimAttempt] = {}
        self._unsettled: set[asyncio.Task[None]] = set()

    def attempt_for(self, call: Call) -> ClaimAttempt | None:
        return naming.attempt_for(call, self._fingerprints, self._clock.time())

    def shared_attempt(self, call: Call) -> ClaimAttempt:
        return naming.shared_attempt(call, self._fingerprints, self._clock.time())

    def asking(self, attempt: ClaimAttempt) -> list[Change]:
        """Notes a held write as the agent's latest, since the agent will not send it again."""
        return self._blind.claiming(attempt)

    async def earlier_answer(self, call: Call, attempt: ClaimAttempt) -> Answer | None:
        """Replay the first outcome, waiting for it if need be. With None, the key is locked."""
        patience = call.tool.longest_s if call.wait_s is None else call.wait_s
        awaited = set()
        while True:
            if other := self._attempts.get(attempt.key):
                _require_same_arguments(attempt, other.arguments)
                awaited.add(other.call_id)
                await _wait(attempt, other.call_id, other.over, call.started + patience)
                continue
            key, found, claim = await self._find(attempt)
            if claim:
                if claim.state != "released" and not claim.is_stand_in:
                    _require_same_arguments(attempt, claim.arguments)
                is_named = attempt.keyed or attempt.is_shared
                is_own = is_named or claim.task == attempt.task or claim.is_stand_in
                if not is_own:
                    own = await self._claims.get(self._displaced_key(attempt, attempt.task))
                    if own and (answer := await self._judge(call, attempt, own, awaited)):
                        return answer
                if await claim.still_runs(self._ledger, self._clock.time()):
                    awaited.add(claim.call_id)
                    await _wait(attempt, claim.call_id, None, call.started + patience)
                    continue
                if claim.state == "running" and found != await self._ledger.get(key):
                    continue  # Its owner settled it, and then stopped.
                if claim.in_doubt:
                    call.record.concerns = call.record.concerns or claim.call_id
                    raise outcome_unknown(claim.call_id)
                if not is_own:
                    attempt.displaced = claim
                elif answer := await self._judge(call, attempt, claim, awaited):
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
            task=attempt.task,
            upstream_key=attempt.upstream_key,
            owner=self._ledger.replica,
            deadline=now + tool.longest_s,
            idempotent=tool.idempotent,
            definition=tool.definition,
            started=now,
        )
        attempt.sealed = self._claims.seal(attempt.key, attempt.claim)
        expiry = now + attempt.kept_s if tool.idempotent else None
        changes = [Change(attempt.key, attempt.found, attempt.sealed, expiry), *also]
        changes += self._blind.claiming(attempt)
        if other := attempt.displaced:
            key = self._displaced_key(attempt, other.task)
            changes.append(self._claims.put(key, other, now + attempt.kept_s))
        intent = None
        if tool.effect != "read" and not tool.is_skill:
            intent = replace(record, kind="intent", decision="allow").stored()
        if intent or not tool.idempotent:
            who = (record.agent, tool.name, record.task, record.task_shared)
            attempt.listed = msgspec.msgpack.encode(
                OpenCall(
                    attempt.key,
                    call.id,
                    record.time,
                    *who,
                    attempt.kept_s,
                    False,
                    record.user,
                    record.user_key,
                )
            )
            until = attempt.claim.deadline if tool.idempotent else None
            changes.append(Change.put(OPEN + call.id, attempt.listed, until))
        if await self._ledger.commit(intent, changes):
            attempt.sending = True
        else:
            attempt.claim = None
        return attempt.sending

    async def settle(
        self, call: Call, attempt: ClaimAttempt, record: Record, also: Sequence[Change]
    ) -> None:
        """Write the call's record and its outcome in one step, and let duplicates go on."""
        code = Code[call.record.code] if call.record.code else None
        if call.has_left or code is Code.ERR734:
            attempt.delivered = "lost"
        elif code and code.disposition == "retry":
            attempt.delivered = "told_to_retry"
        if attempt.is_blind and attempt.gave_up_on:
            also = [*also, self._blind.giving_up(attempt, attempt.gave_up_on)]
        attempt.retry_after = (call.answer and call.answer.retry_after) or 0
        first = attempt.call_id if attempt.claim else call.record.replay_of
        try:
            delivery = await self._settle(attempt, first, record, also)
            if first and delivery and delivery.state != "lost" and call.has_left:
                await self._ledger.commit(None, [self._blind.losing(first, delivery)])
        except Unavailable:
            # Left running, the claim would turn a known outcome into an unknown one.
            if attempt.claim and len(self._unsettled) < _MAX_UNSETTLED:
                attempt.delivered = "lost"
                retrying = asyncio.create_task(self._keep_settling(attempt, record, also))
                self._unsettled.add(retrying)
                retrying.add_done_callback(self._unsettled.discard)
            raise
        else:
            if attempt.own and first:
                with suppress(Unavailable):
                    await self._copy_outcome(attempt, attempt.own, first)
        finally:
            self.give_up(attempt)

    def give_up(self, attempt: ClaimAttempt) -> None:
        if self._attempts.get(attempt.key) is attempt:
            del self._attempts[attempt.key]
            attempt.over.set()
            attempt.over = asyncio.Event()

    async def _find(self, attempt: ClaimAttempt) -> tuple[str, bytes | None, Claim | None]:
        """The claim that this call may repeat, with the key and the bytes that hold it."""
        found = attempt.found = await self._ledger.get(attempt.key)
        attempt.displaced = None
        if key := attempt.spelled_key:
            sealed = await self._ledger.get(key)
            if (old := self._claims.open(key, sealed)) and (found is None or old.in_doubt):
                return key, sealed, old
        return attempt.key, found, self._claims.open(attempt.key, found)

    def _displaced_key(self, attempt: ClaimAttempt, task: str | None) -> str:
        """Equal writes share one key in every task, so that one in doubt holds back the others."""
        return f"claim/{self._fingerprints.of('displaced', attempt.key, task or '')}"

    async def _judge(
        self, call: Call, attempt: ClaimAttempt, claim: Claim, awaited: set[str]
    ) -> Answer | None:
        """`claim` is that of this call's key, or of the same write in this call's task."""
        unfinished = claim.state in ("running", "paused")
        is_retry = (
            attempt.keyed
            or unfinished
            or claim.call_id in awaited
            or await self._blind.is_retry(call, attempt, claim)
        )
        if not is_retry:
            return None
        if claim.state == "done" and await self._ledger.get(undone_key(claim.call_id)):
            if attempt.keyed:
                raise Refusal(Code.ERR732, "The call with this key has since been rolled back.")
            return None
        attempt.upstream_key = claim.upstream_key
        same_task = claim.task == attempt.task
        as_approved = same_task and claim.definition == call.tool.definition
        attempt.resumed = unfinished and as_approved and call.tool.is_skill
        attempt.charged = attempt.resumed and claim.charged
        if claim.answer and claim.answer.may_run_again(claim.idempotent):
            return None  # Release 0.1.0 stored such an answer as the outcome.
        if claim.state == "done":
            call.record.replay_of = claim.call_id
            attempt.from_other_task = not same_task
        return claim.answer

    async def _settle(
        self, attempt: ClaimAttempt, first: str | None, record: Record, also: Sequence[Change]
    ) -> Delivery | None:
        """`first` is the call whose outcome the reply carries: this one, or one that it replays."""
        delivery = await self._blind.delivery(attempt) if first and attempt.is_blind else None
        if attempt.claim:
            ended = replace(attempt.ended(attempt.claim), delivery=delivery)
            sealed = self._claims.seal(attempt.key, ended)
            expiry = attempt.expiry(ended, self._clock.time())
            changes = [Change(attempt.key, attempt.sealed, sealed, expiry), *also]
            if delivery:
                changes += self._blind.settling(attempt, delivery)
            if attempt.listed:
                listed = announced(attempt.listed) if ended.state == "unknown" else None
                changes.append(Change.put(OPEN + attempt.call_id, listed))
            if await self._ledger.commit(record, changes):
                return delivery
            found = await self._claims.get(attempt.key)
            if found and _outcome(found) == _outcome(ended):
                # An earlier try landed, although it seemed to fail and the caller got ERR765.
                if delivery:
                    await self._ledger.commit(None, [self._blind.losing(ended.call_id, delivery)])
                return None
        elif first and delivery:
            also = [*also, self._blind.replaying(first, delivery)]
        elif (
            attempt.renews
            and (done := self._claims.open(attempt.key, attempt.found))
            and done.answer
        ):
            also = [*also, self._claims.put(attempt.key, done, self._clock.time() + attempt.kept_s)]
        await self._ledger.commit(record, also)
        return delivery

    async def _copy_outcome(self, shared: ClaimAttempt, own: ClaimAttempt, first: str) -> None:
        claim = await self._claims.get(shared.key)
        if claim and claim.state == "done" and claim.call_id == first:
            copy, expiry = self._claims.seal(own.key, claim), self._clock.time() + own.kept_s
            await self._ledger.commit(None, [Change(own.key, own.found, copy, expiry)])

    async def _keep_settling(
        self, attempt: ClaimAttempt, record: Record, also: Sequence[Change]
    ) -> None:
        for _ in range(_SETTLE_RETRIES):
            await asyncio.sleep(_SETTLE_RETRY_S)
            with suppress(Unavailable):
                await self._settle(attempt, attempt.call_id, record, also)
                return
        log(logging.ERROR, "outcome_not_recorded", call_id=attempt.call_id)


def _outcome(claim: Claim) -> tuple[str, str, float]:
    return claim.call_id, claim.state, claim.deadline


def _require_same_arguments(attempt: ClaimAttempt, arguments: str) -> None:
    if arguments not in (attempt.arguments, attempt.as_spelled):
        detail = "This Idempotency-Key was used with other arguments. A new call needs a new key."
        raise Refusal(Code.ERR732, detail)


async def _wait(
    attempt: ClaimAttempt, first_call: str, over: asyncio.Event | None, deadline: float
) -> None:
    left = deadline - time.monotonic()
    if left <= 0:
        attempt.gave_up_on = first_call
        detail = "The same call is still running. Repeat it unchanged to get its outcome."
        raise Refusal(Code.ERR733, detail, retry_after=1)
    try:
        with suppress(TimeoutError), current_ticket().interruptible():
            async with asyncio.timeout(left):
                await (over.wait() if over else asyncio.sleep(_POLL_S))
    except CallerLeft:
        attempt.gave_up_on = first_call
        raise
