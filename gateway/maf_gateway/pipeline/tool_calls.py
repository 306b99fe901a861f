"""The life of a tool call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from maf_gateway import media
from maf_gateway.admin.tasks import TaskService
from maf_gateway.call import Call, Outcome
from maf_gateway.controls import answers, grants
from maf_gateway.errors import Code, Refusal, WriteConflict
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.pipeline.dispatch import Dispatch, Sender
from maf_gateway.pipeline.errands import require_input_schema
from maf_gateway.pipeline.holds import Holds
from maf_gateway.pipeline.once import Once
from maf_gateway.pipeline.oversight import AutonomyBreaker
from maf_gateway.pipeline.provenance import Provenance
from maf_gateway.pipeline.relay import Relay
from maf_gateway.pipeline.skills import run_skill
from maf_gateway.policy.compile.calls import Skill
from maf_gateway.policy.model import AUTONOMOUS
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.tasks import Tasks
from maf_gateway.stores.ledger import Ledger


@dataclass(frozen=True)
class ToolCalls:
    handler: RequestHandler
    ledger: Ledger
    policies: PolicyWatcher
    tasks: Tasks
    task_control: TaskService
    switches: KillSwitches
    checkpoints: Inspector
    provenance: Provenance
    holds: Holds
    dispatch: Dispatch
    once: Once
    breaker: AutonomyBreaker

    async def run(self, call: Call) -> Outcome:
        return await self.handler.handle(call, "call", self._see_through)

    async def _guard(self, call: Call) -> bytes:
        self.handler.identify_agent(call)
        try:
            await self._require_registered(call)
            call.grant = grants.require_grant(call.agent, call.name)
            call.tool, call.record.tool = call.grant.tool, call.name
            self.switches.require_enabled(call.name)
            await self._read_arguments(call)
            await self.checkpoints.reveal(call)
            await require_input_schema(call)
            await self.checkpoints.check_arguments(call)
            if call.tool.trusted_arguments:
                await self.provenance.check(call)
            relay = Relay(self.checkpoints, self.ledger, call) if call.sink else None
            call.on_event = relay.on_event if relay else None
            answer = call.answer = await self.once.run(call, self._sender(call))
        except Refusal:
            await self.checkpoints.note_refused_arguments(call)
            # Admission checks the task in the same trip as the limits. A call that never got
            # there must still hear, before anything else, that its task is closed.
            await self.tasks.require_open(call)
            raise
        answers.require_usable(call.tool, answer, shows_failures=call.framing is not None)
        if answer.media_type == media.EVENTS:
            result = await (relay or Relay(self.checkpoints, self.ledger, call)).finish(answer)
        else:
            result = await self.checkpoints.check_result(call, answer)
        if call.tool.trusted_fields:
            await self.provenance.note_result(call, answer)
        await self.tasks.note_success(call)
        return result

    async def _see_through(self, call: Call) -> bytes:
        """A call that waited for a person, or lost a race, passes every check again."""
        while True:
            try:
                result = await self._guard(call)
            except WriteConflict:
                await self.switches.refresh()
            except Refusal as refusal:
                waits = (
                    refusal.code is Code.ERR751 and call.wait_left_s and not self.handler.draining
                )
                if not (waits and call.awaits):
                    await self._oversee(call, refusal.code)
                    raise
                await self.holds.wait(call, call.awaits)
            else:
                await self._oversee(call, None)
                return result
            call.start_over(self.policies.current)

    async def _oversee(self, call: Call, code: Code | None) -> None:
        # A skill that got as far as its steps is judged by them.
        if call.record.level == AUTONOMOUS and not call.has_steps:
            await self.breaker.note(call, code)

    def _sender(self, call: Call) -> Sender:
        if isinstance(call.tool.runs, Skill):
            return partial(run_skill, partial(self._run_step, call), call, call.tool.runs)
        return self.dispatch.sender(call)

    async def _run_step(self, skill: Call, step: Call) -> Outcome:
        policy = step.policy = self.policies.current
        grants.require_grant(self.handler.agent_of(policy, skill.token)[0], skill.name)
        self.switches.require_enabled(skill.name)
        outcome = await self.run(step)
        # A step's tool may know a value for personal where the skill's own scan could not.
        if (seen := step.seen | step.found).keys() - skill.seen.keys():
            skill.seen = skill.seen | seen
            await self.checkpoints.note_own_arguments(skill)
        return outcome

    async def _require_registered(self, call: Call) -> None:
        if call.name in call.policy.tools:
            return
        await self.tasks.require_open(call)
        raise await self.task_control.stop_for_invented_tool(call)

    async def _read_arguments(self, call: Call) -> None:
        call.arguments = (await call.body()).value
        if not isinstance(call.arguments, dict):
            raise Refusal(Code.ERR721, "The arguments must be a JSON object.")
        # The tool might find fields in such a body that the rule never saw.
        if call.framing and call.framing.whole_body and call.grant.reads_arguments:
            raise Refusal(Code.ERR721, "Send this tool a JSON object or a form.")
