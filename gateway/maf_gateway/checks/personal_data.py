"""Scanning a request and its result for personal data, and masking the result."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache

import msgspec

from maf_gateway import bodies
from maf_gateway.audit.record import truncated
from maf_gateway.bodies import Body, work_on
from maf_gateway.call import Call, Kind
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.inspection import files
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.uploads import without_binary
from maf_pii import Fields


async def scan_request(call: Call, env: Environment) -> None:
    """The arguments, prompt or message are scanned for personal data, and recorded masked."""
    pii, inspector = call.pii, env.inspector
    if call.kind is Kind.MODEL:
        fields, ner = _prompt_fields(call.prompt.not_scanned, call.tool.pii_types), True
    elif call.kind is Kind.HANDOFF:
        fields, ner = None, True
    else:
        fields, ner = call.tool.argument_fields, call.tool.pii == "ner"
    # A call is traced against all that its task has seen. A read is spared that trip to the store,
    # unless it may be shown to a custom check.
    is_read = call.kind not in (Kind.MODEL, Kind.HANDOFF) and call.tool.effect == "read"
    if not is_read or (call.policy.checks and call.policy.checks_for(call.agent, call.tool)):
        pii.traces_task = True
    known = pii.revealed | pii.restored | pii.in_history
    known = pii.known | known if call.parent else known
    body = Body(call.arguments, (await call.body()).size + pii.added_bytes)
    if call.kind in (Kind.TOOL, Kind.STEP) and call.tool.is_skill:
        body = await _without_files(body, call.tool)  # The step that uploads a file reads it.
    call.scan = await inspector.scan_request(call, body, fields, known, ner=ner)
    # The upstream may echo a value where nothing else would give it away.
    pii.known = known | call.scan.values


@lru_cache(maxsize=256)
def _prompt_fields(not_scanned: tuple[str, ...], types: frozenset[str] | None) -> Fields:
    return Fields(exempt=not_scanned, types=types)


async def scan_result(call: Call, env: Environment) -> None:
    """The result is scanned, and recorded masked. `pii: off` skips this, unless a rule needs it."""
    call.result_scan = None  # Each event of a stream needs a scan of its own.
    if call.tool.pii != "off" or (call.kind in (Kind.TOOL, Kind.STEP) and call.grant.scans_results):
        call.result_scan = await env.inspector.scan_result(call)


async def mask_result(call: Call, env: Environment) -> None:
    """The result is masked for the agent's level."""
    assert call.answer
    if call.result_scan and call.tool.pii != "off":
        call.output = await env.inspector.deliver(call, call.result_scan, call.agent)
        if (layout := call.answer.layout) and layout.binary:
            original, size = call.result
            call.output = await bodies.work_on(
                size, files.put_back, call.output, original, layout.binary
            )
    else:
        call.record.delivered, call.output = "clear", call.answer.body
        call.note("the result is not masked", "tools", call.name, "pii")


async def record_refused_request(call: Call, env: Environment) -> None:
    """Records the body of a call that was refused before it was scanned."""
    if call.record.arguments is not msgspec.UNSET:
        return
    if call.has_large_unread_body:
        call.record.arguments, call.record.lineage_partial = truncated(call.body_bytes), True
    # An image or a file cannot be masked, and a malformed prompt may hold one.
    elif call.kind is not Kind.MODEL or (hasattr(call, "prompt") and not call.prompt.unscannable):
        with suppress(Refusal, Unavailable):
            tool = call.policy.tools.get(call.name) if call.record.kind == "call" else None
            fields, ner = (tool.argument_fields, tool.pii == "ner") if tool else (None, True)
            call.pii.traces_task = True
            body = await call.body()
            body = await _without_files(body, tool) if call.record.kind == "call" else body
            await env.inspector.scan_request(call, body, fields, call.pii.known, ner=ner)


async def _without_files(body: Body, tool: Tool | None) -> Body:
    is_raw = tool and tool.spec.body == "binary" and tool.pii != "off"
    whole = (tool.spec.body_argument or "body") if tool and is_raw else None
    return Body(await work_on(body.size, without_binary, body.value, whole), body.size)
