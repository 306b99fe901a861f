"""For an upstream that is told who the end user is."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal


async def has_user(call: Call, env: Environment) -> None:
    """A call has a user if its upstream takes an exchanged token or an assertion."""
    if call.policy.user_endpoint(call.tool) and call.user is None:
        detail = "This tool acts for a user. Send MAF-User-Token, or open the task for a user."
        raise Refusal(Code.ERR703, detail, reason="no user", at=call.tool.at)


async def user_credentials(call: Call, env: Environment) -> None:
    """The user's token for the upstream is at hand. A failure here opens nobody's circuit."""
    if call.policy.user_endpoint(call.tool):
        await env.upstreams.authorize(call)
