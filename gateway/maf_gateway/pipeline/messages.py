"""A hand-off from one agent to another."""

from __future__ import annotations

from dataclasses import dataclass

from maf_gateway.call import Body, Call, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.state.tasks import Tasks


@dataclass(frozen=True)
class Messages:
    handler: RequestHandler
    tasks: Tasks
    checkpoints: Inspector

    async def run(self, call: Call) -> Outcome:
        return await self.handler.handle(call, "message", self._guard)

    async def _guard(self, call: Call) -> bytes:
        self.handler.identify_agent(call)
        await self.tasks.require_open(call)
        envelope, size = await call.body()
        if not isinstance(envelope, dict) or "payload" not in envelope:
            raise Refusal(Code.ERR721, "A message is a JSON object with 'target' and 'payload'.")
        name = envelope.get("target")
        if not isinstance(name, str) or name not in call.policy.agents:
            raise Refusal(Code.ERR721, "'target' must name an agent in the policy.")
        call.record.target = name
        # Who sent it is for the token to say.
        message = Body(envelope | {"source": call.agent.name}, size)
        return await self.checkpoints.check_message(call, call.policy.agents[name], message)
