"""An HTTP tool's reply headers, and what an agent sends back from them."""

from __future__ import annotations

from functools import partial

from maf_gateway import bodies, jsondata
from maf_gateway.call import SMALL_BODY_BYTES, Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.inspection import reply_heads
from maf_gateway.inspection.follow_ups import may_be_issued
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.shown_head import ShownHead

# With no header to show, these alone say something that the result does not.
_WORTH_TELLING = (202, 206, 303, 304)


async def follow_link(call: Call, env: Environment) -> None:
    """An argument that the tool gave in a link or a header gets its masked values back."""
    tool = call.tool
    if isinstance(tool.runs, Endpoint) and (
        names := may_be_issued(tool, tool.runs, call.arguments)
    ):
        await env.follow_ups.restore(call, names)


async def scan_headers(call: Call, env: Environment) -> None:
    """The reply headers that the tool's `reply_headers` allows are scanned, and recorded masked."""
    assert call.answer
    if (head := call.answer.head) and (call.tool.pii != "off" or call.grant.scans_results):
        await reply_heads.scan_head(call, head.within(call.tool.reply_headers.has), env.inspector)


async def mask_headers(call: Call, env: Environment) -> None:
    """They are masked for the agent's level, and their URLs are rewritten to the gateway."""
    assert call.answer
    if not call.answer.head:
        if call.answer.status in _WORTH_TELLING and call.answer.succeeded:
            call.shown_head = ShownHead(call.answer.status, {}, [], [])
        return
    head, scan = call.answer.head.within(call.tool.reply_headers.has), call.head_scan
    if scan and scan.findings and call.tool.pii != "off":
        masked = jsondata.decode(await env.inspector.deliver(call, scan, call.agent))
    else:
        masked = reply_heads.as_document(head)
    # An approved run's stored arguments have revealed values in them.
    body = await call.body()
    is_own = call.kind is Kind.TOOL and not call.stored_caller and body.size <= SMALL_BODY_BYTES
    show = partial(reply_heads.shown_head, call, head, masked, body.value if is_own else {})
    call.shown_head = await bodies.work_on(scan.size if scan else 0, show)
    if head.links or (scan and scan.findings):
        await env.follow_ups.keep(call, head, masked)
