"""Holds a write that its task's scope leaves out."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.checks import levels
from maf_gateway.environment import Environment
from maf_gateway.findings import Hold


async def in_scope(call: Call, env: Environment) -> None:
    """If the task has a scope, a mutating call is in it, by its own name or by its skill's."""
    tool = call.tool
    needs_scope = tool.spec.approval == "unless_in_scope"
    if not (needs_scope or levels.changes(tool)):
        return
    scope, names = await env.scopes.of(call.task), set(_names(call))
    own = scope.own.get(call.agent.name)
    is_stated = not names.isdisjoint(scope.stated or ())
    if any(writes is not None and names.isdisjoint(writes) for writes in (scope.stated, own)):
        reason = "the tool is not in the task's scope"
    elif needs_scope and not is_stated:
        reason = "the tool needs approval unless an orchestrator puts it in the task's scope"
    else:
        if is_stated or own is not None:
            call.note("the tool is in the task's scope")
        return
    call.holds += (Hold("scope", reason),)
    call.note(reason, *((*tool.at, "approval") if needs_scope else ()), verdict="hold")


def _names(call: Call) -> list[str]:
    return [call.name, *(_names(call.parent) if call.parent else ())]
