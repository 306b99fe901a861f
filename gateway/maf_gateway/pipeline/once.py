"""From a call that policy allows to the tool's answer: the steps that make it happen once."""

from __future__ import annotations

from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from maf_gateway.call import Call
from maf_gateway.errors import WriteConflict
from maf_gateway.pipeline.admission import Admission
from maf_gateway.pipeline.dispatch import Dispatch, Sender, require_known_outcome, send
from maf_gateway.pipeline.errands import Errands
from maf_gateway.pipeline.holds import FREE, Clearance, Holds
from maf_gateway.state.claims import ClaimAttempt, Claims
from maf_gateway.state.journal import Journal
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.tasks import Tasks
from maf_gateway.stores.fast import FastState
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.upstreams.answer import Answer


@dataclass(frozen=True)
class Once:
    ledger: Ledger
    fast: FastState
    tasks: Tasks
    claims: Claims
    holds: Holds
    errands: Errands
    journal: Journal
    dispatch: Dispatch

    async def run(self, call: Call, sender: Sender) -> Answer:
        """Raises WriteConflict if another call, or an operator, got in before the claim."""
        if (turn := self.claims.attempt_for(call)) is None:
            return await self._first(call, sender, None)
        call.commit = partial(self.claims.settle, turn)
        try:
            if earlier := await self.claims.earlier_answer(call, turn):
                await self.tasks.require_open(call)
                return earlier
            return await self._first(call, sender, turn)
        finally:
            if turn.claim is None:
                self.claims.give_up(turn)

    async def _first(self, call: Call, sender: Sender, turn: ClaimAttempt | None) -> Answer:
        await self.tasks.require_prerequisites(call)
        if call.tool.effect == "read":
            answer = await self._clear_and_send(call, sender, turn, None)
        else:
            # Both are taken before the claim, so the audit has a task's changes in their order.
            async with self.dispatch.workspace_turn(call), AsyncExitStack() as until_claimed:
                await until_claimed.enter_async_context(self.holds.weighing(call))
                answer = await self._clear_and_send(call, sender, turn, until_claimed)
        return require_known_outcome(call, turn, answer)

    async def _clear_and_send(
        self,
        call: Call,
        sender: Sender,
        turn: ClaimAttempt | None,
        until_claimed: AsyncExitStack | None,
    ) -> Answer:
        tool = call.tool
        # A skill that resumes has spent its own approval, if it needed one.
        unclaimed = [Change.check(turn.key, turn.found)] if turn else []
        clearance = FREE if turn and turn.resumed else await self.holds.clear(call, unclaimed)
        if turn and clearance.approval and not tool.is_skill:
            # An approval that is given back and used again is one action to the tool, too.
            turn.upstream_key = clearance.approval.id
        async with Admission(self.fast, call) as admission:
            # Taken before the claim, so that a crash during it leaves no outcome in doubt.
            snapshot = await self.errands.snapshot(call, tool.snapshot) if tool.snapshot else None
            await self._claim(call, turn, clearance, snapshot)
            if until_claimed:
                await until_claimed.aclose()
            answer = admission.answer = await send(call, sender, turn)
        if clearance is not FREE:
            await self.holds.give_back(call, clearance, answer)
        if turn and tool.rollback and call.task and answer.status // 100 == 2 and not answer.error:
            # Noted when the call ends, once the scan has found the result's personal values.
            noting = partial(self.journal.noting, call, snapshot=snapshot, result=answer.body)
            call.commit = lambda record, also: self.claims.settle(turn, record, [*also, noting()])
        return answer

    async def _claim(
        self, call: Call, turn: ClaimAttempt | None, clearance: Clearance, snapshot: bytes | None
    ) -> None:
        also = list(clearance.spends)
        if call.tool.effect != "read":
            also += KillSwitches.gates(call)
            if call.task:
                also.append(self.tasks.durable_gate(call.task))
            if call.task and call.tool.rollback:
                also.append(self.journal.noting(call, snapshot=snapshot))
        if turn:
            claimed = await self.claims.claim(call, turn, also)
        else:
            claimed = not also or await self.ledger.commit(None, also)
        if not claimed:
            if call.task:
                await self.tasks.require_never_closed(call.task)
            raise WriteConflict
