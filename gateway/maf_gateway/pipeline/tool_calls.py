"""The life of a tool call."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from maf_gateway import bodies
from maf_gateway.call import Call, Outcome
from maf_gateway.controls import answers, grants, levels
from maf_gateway.controls.claims import Claims, Turn, outcome_unknown
from maf_gateway.controls.tasks import Tasks
from maf_gateway.errors import Code, Refusal, Unavailable, invalid_arguments
from maf_gateway.pipeline.admission import Admission
from maf_gateway.pipeline.checkpoints import Checkpoints
from maf_gateway.pipeline.desk import Desk
from maf_gateway.pipeline.task_control import TaskControl
from maf_gateway.stores.fast import FastState
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.request import Request, build_request


@dataclass(frozen=True)
class ToolCalls:
    desk: Desk
    tasks: Tasks
    task_control: TaskControl
    checkpoints: Checkpoints
    claims: Claims
    fast: FastState
    upstream: HttpUpstream

    async def run(self, call: Call) -> Outcome:
        return await self.desk.handle(call, "call", self._guard)

    async def _guard(self, call: Call) -> bytes:
        self.desk.identify_agent(call)
        try:
            await self._require_registered(call)
            call.grant = grants.require_grant(call.agent, call.name)
            call.tool = call.grant.tool
            await self._read_arguments(call)
            await self.checkpoints.reveal(call)
            await self._require_input_schema(call)
            await self.checkpoints.check_arguments(call)
            answer = await self._run_once(call, build_request(call.tool.endpoint, call.arguments))
        except Refusal:
            await self.checkpoints.note_refused_arguments(call)
            # Admission checks the task in the same trip as the limits. A call that never got
            # there must still hear, before anything else, that its task is closed.
            await self.tasks.require_open(call)
            raise
        answers.require_usable(call.tool, answer)
        result = await self.checkpoints.check_result(call, answer)
        await self.tasks.note_success(call)
        return result

    async def _run_once(self, call: Call, request: Request) -> Answer:
        turn = self.claims.turn_for(call)
        if turn:
            call.commit = lambda record: self.claims.settle(turn, record)
        while True:
            if turn and (earlier := await self.claims.earlier_answer(call, turn)):
                await self.tasks.require_open(call)
                return earlier
            await self.tasks.require_prerequisites(call)
            self._require_no_hold(call)
            async with Admission(self.fast, call) as admission:
                if turn is None or await self._claim(call, turn):
                    admission.answer = await self._send(call, request, turn)
                    return self._require_known_outcome(call, admission.answer)
            # Another replica won the claim, so its outcome is this call's too.

    async def _require_registered(self, call: Call) -> None:
        if call.name in call.policy.tools:
            return
        await self.tasks.require_open(call)
        closed = False
        if call.task:
            # Were this to end as ERR765, the agent would be told to retry, not to stop.
            with suppress(Unavailable):
                await self.task_control.close(call.task)
                closed = True
        raise grants.unregistered(closed_task=closed)

    async def _read_arguments(self, call: Call) -> None:
        call.arguments = (await call.body()).value
        if not isinstance(call.arguments, dict):
            raise Refusal(Code.ERR721, "The arguments must be a JSON object.")

    async def _require_input_schema(self, call: Call) -> None:
        if schema := call.tool.input_schema:
            size = (await call.body()).size
            if breaches := await bodies.work_on(size, schema.breaches, call.arguments):
                raise invalid_arguments(breaches)

    def _require_no_hold(self, call: Call) -> None:
        reason = levels.reason_to_hold(call.agent.level, call.tool, call.arguments)
        if reason or call.held_by:
            detail = "A person must approve this call. It has not run."
            raise Refusal(Code.ERR751, detail, rule=call.held_by, reason=reason)

    async def _claim(self, call: Call, turn: Turn) -> bool:
        if call.tool.effect == "read":
            return await self.claims.claim(call, turn, None, [])
        intent = replace(call.record, kind="intent", decision="allow").stored()
        gates = [self.tasks.durable_gate(call.task)] if call.task else []
        claimed = await self.claims.claim(call, turn, intent, gates)
        if call.task and not claimed:
            await self.tasks.require_never_closed(call.task)
        return claimed

    async def _send(self, call: Call, request: Request, turn: Turn | None) -> Answer:
        if turn:
            request.headers["Idempotency-Key"] = turn.upstream_key
        if call.traceparent:
            request.headers["traceparent"] = call.traceparent.child(call.id)
        call.record.sent = True
        answer = await self.upstream.send(call.policy, call.tool, request)
        call.record.sent = answer.was_sent
        call.record.tool_status = answer.status or None
        if turn:
            turn.answer = answer
        return answer

    def _require_known_outcome(self, call: Call, answer: Answer) -> Answer:
        if answer.in_doubt and not call.tool.idempotent:
            raise outcome_unknown(call.id, alert=True)
        return answer
