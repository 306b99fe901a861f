"""Idempotency: a call is claimed in the ledger before it is sent, so that it is sent once.

state      a duplicate                              until
running    waits; is "unknown" if the owner died    the owner settles it
done       gets the first answer                    24 h with a key, 60 s without
unknown    gets ERR734                              an operator resolves it
released   runs: nothing happened, or twice is safe
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.keys import Fingerprints, Keyring
from maf_gateway.logs import log
from maf_gateway.stores.ledger import Change, Ledger, Record
from maf_gateway.upstreams.answer import Answer, Mishap

KEY_KEPT_S = 86400
RETRY_WINDOW_S = 60

_POLL_S = 0.05
_SETTLE_RETRY_S = 0.5
_SETTLE_RETRIES = 600
_MAX_UNSETTLED = 4096


class Claim(msgspec.Struct, frozen=True):
    state: Literal["running", "done", "unknown", "released"]
    call_id: str
    arguments: str
    task: str | None
    upstream_key: str
    owner: str
    deadline: float
    idempotent: bool
    answer: Answer | None = None
    latest: bytes | None = None
    """The agent's latest call to this tool, at the moment when this one ended."""


@dataclass(slots=True, eq=False)
class Turn:
    """A call's sole right, within this process, to try for its claim."""

    key: str
    latest_key: str
    call_id: str
    arguments: str
    keyed: bool
    upstream_key: str
    found: bytes | None = None
    claim: Claim | None = None
    sealed: bytes | None = None
    sending: bool = False
    answer: Answer | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)


def outcome_unknown(first_call: str, *, alert: bool = False) -> Refusal:
    detail = (
        "The call may or may not have taken effect. It will not be sent again until an operator "
        "resolves it. Do not repeat it in another form."
    )
    return Refusal(Code.ERR734, detail, alert=alert, first_call_id=first_call)


class Claims:
    def __init__(self, ledger: Ledger, keyring: Keyring, fingerprints: Fingerprints) -> None:
        self._ledger = ledger
        self._keyring = keyring
        self._fingerprints = fingerprints
        self._turns: dict[str, Turn] = {}
        self._unsettled: set[asyncio.Task[None]] = set()

    def turn_for(self, call: Call) -> Turn | None:
        """None for a read without a key, which needs no claim."""
        key, tool = call.idempotency_key, call.tool
        if key is None and tool.spec.idempotency_key == "required":
            raise Refusal(Code.ERR731, "Send an Idempotency-Key header with calls to this tool.")
        if key is None and tool.effect == "read":
            return None
        of, agent = self._fingerprints.of, call.agent.name
        arguments = of("arguments", data=jsondata.encode_sorted(call.arguments))
        name = of("key", agent, tool.name, key) if key else of("retry", agent, tool.name, arguments)
        return Turn(
            key=f"claim/{name}",
            latest_key=f"latest/{of('latest', agent, tool.name)}",
            call_id=call.id,
            arguments=arguments,
            keyed=key is not None,
            upstream_key=name if key else of("upstream", call.id),
        )

    async def earlier_answer(self, call: Call, turn: Turn) -> Answer | None:
        """Replay the first outcome, waiting for it if need be. With None, the turn is taken."""
        self._end(turn)
        patience = call.tool.longest_s if call.wait_s is None else call.wait_s
        awaited = set()
        while True:
            if other := self._turns.get(turn.key):
                _require_same_arguments(turn, other.arguments)
                awaited.add(other.call_id)
                await _wait(other.over, call.started + patience)
                continue
            turn.found = await self._ledger.get(turn.key)
            if claim := self._open(turn.key, turn.found):
                if claim.state != "released":
                    _require_same_arguments(turn, claim.arguments)
                if claim.state == "running" and await self._still_runs(claim):
                    awaited.add(claim.call_id)
                    await _wait(None, call.started + patience)
                    continue
                if claim.state == "running" and turn.found != await self._ledger.get(turn.key):
                    continue  # Its owner settled it, and then stopped.
                if answer := await self._judge(call, turn, claim, claim.call_id in awaited):
                    return answer
            if turn.key not in self._turns:
                self._turns[turn.key] = turn
                return None

    async def claim(
        self, call: Call, turn: Turn, intent: Record | None, also: Sequence[Change]
    ) -> bool:
        """Make the claim, the intent and `also` durable in one step, or none of them."""
        turn.claim = Claim(
            state="running",
            call_id=call.id,
            arguments=turn.arguments,
            task=call.task.key if call.task else None,
            upstream_key=turn.upstream_key,
            owner=self._ledger.replica,
            deadline=time.time() + call.tool.longest_s,
            idempotent=call.tool.idempotent,
        )
        turn.sealed = self._seal(turn.key, turn.claim)
        expiry = time.time() + KEY_KEPT_S
        changes = [
            Change(turn.key, turn.found, turn.sealed, expiry if turn.claim.idempotent else None)
        ]
        if call.tool.effect != "read":
            changes.append(Change.put(turn.latest_key, call.id.encode(), expiry))
        if await self._ledger.commit(intent, [*changes, *also]):
            turn.sending = True
        else:
            turn.claim = None
        return turn.sending

    async def settle(self, turn: Turn, record: Record) -> None:
        """Write the call's record and its outcome in one step, and let duplicates go on."""
        try:
            await self._settle(turn, record)
        except Unavailable:
            # Left running, the claim would turn a known outcome into an unknown one.
            if turn.claim and len(self._unsettled) < _MAX_UNSETTLED:
                retrying = asyncio.create_task(self._keep_settling(turn, record))
                self._unsettled.add(retrying)
                retrying.add_done_callback(self._unsettled.discard)
            raise
        finally:
            self._end(turn)

    async def _judge(self, call: Call, turn: Turn, claim: Claim, awaited: bool) -> Answer | None:
        if claim.state == "unknown" or (claim.state == "running" and not claim.idempotent):
            raise outcome_unknown(claim.call_id)
        same_task = claim.task == (call.task.key if call.task else None)
        is_retry = turn.keyed or (
            same_task
            and (
                awaited
                or claim.state == "running"
                or claim.latest == await self._ledger.get(turn.latest_key)
            )
        )
        if not is_retry:
            return None
        turn.upstream_key = claim.upstream_key
        if claim.state == "done":
            call.record.replay_of = claim.call_id
            call.from_other_task = not same_task
        return claim.answer

    async def _still_runs(self, claim: Claim) -> bool:
        return time.time() < claim.deadline and await self._ledger.is_running(claim.owner)

    async def _settle(self, turn: Turn, record: Record) -> None:
        if turn.claim:
            ended = _ended(turn.claim, turn)
            if not turn.keyed:
                ended = replace(ended, latest=await self._ledger.get(turn.latest_key))
            kept_s = KEY_KEPT_S if turn.keyed else RETRY_WINDOW_S
            expiry = None if ended.state == "unknown" else time.time() + kept_s
            change = Change(turn.key, turn.sealed, self._seal(turn.key, ended), expiry)
            if await self._ledger.commit(record, [change]):
                return
            found = self._open(turn.key, await self._ledger.get(turn.key))
            if found and (found.call_id, found.state) == (ended.call_id, ended.state):
                return  # An earlier try landed, although it seemed to fail.
        await self._ledger.commit(record)

    async def _keep_settling(self, turn: Turn, record: Record) -> None:
        for _ in range(_SETTLE_RETRIES):
            await asyncio.sleep(_SETTLE_RETRY_S)
            with suppress(Unavailable):
                return await self._settle(turn, record)
        log(logging.ERROR, "outcome_not_recorded", call_id=turn.call_id)
        return None

    def _end(self, turn: Turn) -> None:
        if self._turns.get(turn.key) is turn:
            del self._turns[turn.key]
            turn.over.set()
            turn.over = asyncio.Event()

    def _seal(self, key: str, claim: Claim) -> bytes:
        return self._keyring.seal(msgspec.msgpack.encode(claim), key)

    def _open(self, key: str, sealed: bytes | None) -> Claim | None:
        if sealed is None:
            return None
        return msgspec.msgpack.decode(self._keyring.unseal(sealed, key), type=Claim)


def _ended(claim: Claim, turn: Turn) -> Claim:
    answer = turn.answer or Answer(mishap=Mishap.CUT_OFF if turn.sending else Mishap.UNREACHABLE)
    if not answer.was_sent or (answer.failed and claim.idempotent):
        return replace(claim, state="released")
    if answer.in_doubt:
        return replace(claim, state="unknown")
    return replace(claim, state="done", answer=replace(answer, value=msgspec.UNSET))


def _require_same_arguments(turn: Turn, arguments: str) -> None:
    if arguments != turn.arguments:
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
