"""The calls that the gateway makes on the policy's authority: snapshots and undos.

They need no grant, and no rule or limit applies. They are validated and audited like any other,
and their results reach no agent.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from maf_gateway import bodies, jsondata
from maf_gateway.audit.history import WriteCall
from maf_gateway.call import Call, Outcome, Task
from maf_gateway.controls import answers
from maf_gateway.errors import Code, Refusal, invalid_argument, invalid_arguments, tool_disabled
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.pipeline.dispatch import Dispatch, Sender, require_known_outcome, send
from maf_gateway.policy.compile.calls import PlannedCall
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.state.claims import ClaimAttempt, Claims
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.upstreams.answer import Answer


async def require_input_schema(call: Call) -> None:
    if schema := call.tool.input_schema:
        size = (await call.body()).size
        if breaches := await bodies.work_on(size, schema.breaches, call.arguments):
            raise invalid_arguments(breaches)


@dataclass(frozen=True)
class Errands:
    handler: RequestHandler
    checkpoints: Inspector
    claims: Claims
    switches: KillSwitches
    dispatch: Dispatch

    async def snapshot(self, change: Call, planned: PlannedCall) -> bytes:
        try:
            call = change.inner("snapshot", planned.tool, planned.body({"args": change.arguments}))
        except EvaluationError:
            raise invalid_argument("", "one that the snapshot needs is missing") from None
        call.agent = change.agent
        read = partial(self._read, change.task)
        if isinstance(result := (await self.handler.handle(call, "call", read)).result, Refusal):
            raise _no_snapshot(result)
        change.record.before, change.seen = call.record.result, call.seen | call.found
        return result

    async def undo(
        self, order: Call, task: Task, step: WriteCall, tool: str, arguments: bytes
    ) -> Outcome:
        call = order.inner("rollback", tool, arguments)
        return await self.handler.handle(call, "call", partial(self._undo, order, task, step))

    async def _read(self, task: Task | None, call: Call) -> bytes:
        call.record.agent = call.agent.name
        sender = await self._prepare(call, task)
        answer = await send(call, sender, None)
        await self._require_success(call, answer)
        if not answer.resolved:
            answers.require_output_schema(call.tool, jsondata.decode(answer.body))
        return answer.body

    async def _undo(self, order: Call, task: Task, step: WriteCall, call: Call) -> bytes:
        record = call.record
        record.operator, record.agent = order.record.operator, step.intent.agent
        record.undoes = step.intent.call_id
        sender = await self._prepare(call, task)
        turn = self.claims.attempt_to_undo(call, step.intent.call_id)
        call.commit = partial(self.claims.settle, turn)
        async with self.dispatch.workspace_turn(call):
            answer = await self._once(call, sender, turn)
        # What an undo answers is of no use, so that it is too large or unreadable is no failure.
        if answer.status // 100 != 2 or not answer.error:
            await self._require_success(call, answer)
        return b"null"

    async def _once(self, call: Call, sender: Sender, turn: ClaimAttempt) -> Answer:
        while not (earlier := await self.claims.earlier_answer(call, turn)):
            if await self.claims.claim(call, turn, []):
                answer = await send(call, sender, turn)
                return require_known_outcome(call, turn, answer)
            self.claims.give_up(turn)
        return earlier

    async def _prepare(self, call: Call, task: Task | None) -> Sender:
        call.join(task)
        call.tool = call.policy.tools[call.name]
        call.record.tool, call.arguments = call.name, (await call.body()).value
        await self.checkpoints.note_own_arguments(call)
        if not call.tool.spec.enabled:
            raise tool_disabled()
        self.switches.require_enabled(call.name)
        await require_input_schema(call)
        return self.dispatch.sender(call)

    async def _require_success(self, call: Call, answer: Answer) -> None:
        answers.require_usable(call.tool, answer)
        await self.checkpoints.note_own_result(call, answer)
        if answer.status >= 400:
            raise answers.rejected(answer.status, None)


def _no_snapshot(cause: Refusal) -> Refusal:
    detail = "The state before this change could not be saved, so it has not run."
    status = {"tool_status": cause.members["tool_status"]} if cause.code is Code.ERR761 else {}
    code = cause.code if cause.code in (Code.ERR713, Code.ERR761, Code.ERR765) else Code.ERR762
    reason = f"the snapshot failed with {cause.code.name}"
    return Refusal(code, detail, reason=reason, retry_after=cause.retry_after, **status)
