"""A hand-off from one agent to another."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal


async def target(call: Call, env: Environment) -> None:
    """The message has a payload, and its target is an agent in the policy."""
    message = (await call.body()).value
    if not isinstance(message, dict) or "payload" not in message:
        raise Refusal(Code.ERR721, "A message is a JSON object with 'target' and 'payload'.")
    name = message.get("target")
    if not isinstance(name, str) or name not in call.policy.agents:
        raise Refusal(Code.ERR721, "'target' must name an agent in the policy.")
    call.name = call.record.target = name
    # Who sent it is for the token to say.
    call.arguments = message | {"source": call.agent.name}


async def mask_message(call: Call, env: Environment) -> None:
    """The message is masked for its target's level."""
    call.output = await env.inspector.deliver(call, call.scan, call.policy.agents[call.name])
