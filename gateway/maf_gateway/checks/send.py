"""Builds the request for a call's upstream, and sends it."""

from __future__ import annotations

from functools import partial

from maf_gateway import bodies
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.call import Call
from maf_gateway.checks.skills import run_skill
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal, unavailable
from maf_gateway.policy.compile.calls import Skill


async def build_request(call: Call, env: Environment) -> None:
    """The arguments can be put into a URL, a header, a body or a command line."""
    if isinstance(runs := call.tool.runs, Skill):
        call.send = partial(run_skill, call, env, runs)
        return
    try:
        call.send = await bodies.work_on(call.scan.size, env.upstreams.sender, call)
    except Refusal as refusal:
        refusal.at = (*call.tool.at, "endpoint")
        raise


async def send(call: Call, env: Environment) -> None:
    """The upstream is called, once, with the gateway's credentials. A skill runs its steps."""
    assert call.send
    if (
        (attempt := call.attempt)
        and attempt.claim
        and env.stores.clock.time() >= attempt.claim.deadline
    ):
        # This process was paused, and another may by now have had the claim resolved and retried.
        attempt.sending = False
        raise unavailable("the claim expired before the call was sent")
    record, outer = call.record, None if call.tool.is_skill else call
    record.sent = outer is not None
    while outer:
        outer.sent, outer = True, outer.parent
    sending, call.send = call.send, None
    # Nobody can use a plain read's result once its caller has left. Any other call must end.
    if call.attempt or call.clearance or call.parent:
        answer = call.answer = await sending()
    else:
        with current_ticket().interruptible():
            answer = call.answer = await sending()
    record.sent &= answer.was_sent
    record.tool_status = answer.status or None
    if call.attempt:
        call.attempt.answer = answer
    # A tool may answer hundreds of calls at once.
    ticket = current_ticket()
    if ticket.scheduler and (turn := ticket.scheduler.turn(ticket.owner)):
        await turn
