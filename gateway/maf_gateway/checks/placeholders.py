"""Keeps a placeholder from being stored in place of real data."""

from __future__ import annotations

from collections.abc import Collection

from maf_gateway import media
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.masking import PassedPlaceholder
from maf_gateway.policy.model import Tool

_MOST_NAMED = 5
_MOST_LISTED = 100


async def restore(call: Call, env: Environment) -> None:
    """A placeholder that is saved where it was read gets its value back."""
    if call.tool.restore:
        await env.round_trips.restore(call)
        if restored := call.record.restored:
            fields = ", ".join(dict.fromkeys(found.field for found in restored))
            call.note(f"values are restored in {fields}", "tools", call.name, "restore")


async def placeholders(call: Call, env: Environment) -> None:
    """Any other placeholder is refused if it would overwrite real data, and else is flagged."""
    if not (left := await env.placeholders.left_in(call)):
        return
    call.record.placeholders = list(left)[:_MOST_LISTED]
    call.pii.passed = [PassedPlaceholder(left[mask], mask) for mask in call.record.placeholders]
    at, setting = ("tools", call.name, "placeholders"), call.tool.spec.placeholders
    if setting:
        refused: Collection[str] = left if setting == "refuse" else ()
    else:
        refused = await env.placeholders.overwriting(call, left)
    if not refused:
        call.note("a placeholder is sent as it is", *at)
        return
    named = [PassedPlaceholder(left[mask], mask) for mask in refused][:_MOST_NAMED]
    listed = ", ".join(f"{one.placeholder} in '{one.field}'" for one in named)
    detail = (
        f"Nothing was sent, since a placeholder would be stored in place of real data: {listed}. "
        + _advice(call, call.tool)
    )
    reason = "a placeholder would be stored in place of real data"
    raise Refusal(Code.ERR725, detail, reason=reason, at=at, errors=named)


def _advice(call: Call, tool: Tool) -> str:
    if not tool.restore:
        return "Send only the fields or lines that you change, and no placeholder among them."
    source = next(
        (one for one in tool.restore.sources if one.read_tool in call.agent.grants),
        tool.restore.sources[0],
    )
    same = f" for the same {', '.join(source.read_names)}" if source.read_names else ""
    return (
        f"A placeholder gets its value back only where it was read. Call {source.read_tool}{same}, "
        "then save that result with each placeholder in its own field, and each line that holds "
        "one unchanged. Do not copy or move a placeholder."
    )


async def note_masks(call: Call, env: Environment) -> None:
    """The result's placeholders are noted as coming from this upstream."""
    assert call.answer
    if call.answer.has_echo or (call.result_scan and call.result_scan.findings):
        await env.placeholders.note(call)


async def keep_read(call: Call, env: Environment) -> None:
    """A masked result is kept, if another tool's `restore` names this one."""
    assert call.answer
    if call.tool.saved_by and call.answer.media_type != media.EVENTS:
        is_shared = call.task and call.task.shared
        sources = [s for s in call.tool.saved_by if is_shared or s.write_tool in call.agent.grants]
        if sources:
            await env.round_trips.keep(call, sources)
