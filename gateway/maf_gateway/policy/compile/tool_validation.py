"""Errors in how a tool's keys fit each other, and the other tools."""

from __future__ import annotations

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.model import Tool
from maf_gateway.policy.schema import spec

_Written = Mapping[str, Placed[spec.ToolSpec]]

_EFFECTS: tuple[spec.Effect, ...] = ("read", "stateful", "mutating")
_HOST = re.compile(r"((\*\.[\w-]+\.)?[\w-][\w.-]*|\[[0-9a-f:]+\])(:[0-9]{1,5})?", re.ASCII)
_OF_ANY_CALL = {
    "approval_threshold", "circuit", "effect", "idempotent", "impact", "placeholders", "restore",
    "reveal", "rollback", "snapshot", "timeout_ms",
}  # fmt: skip
_KEYS_OF_KIND = {
    "endpoint": {
        "arguments",
        "body_argument",
        "content_type",
        "oauth",
        "redirect_hosts",
        "reply_headers",
        "route",
        "body",
        "headers",
        "method",
        "query",
        "service",
        "tls",
        "user_assertion",
        *_OF_ANY_CALL,
    },
    "mcp": _OF_ANY_CALL,
    "command": {"sandbox", "stdout", *_OF_ANY_CALL},
    "function": {"sandbox", *_OF_ANY_CALL},
    "steps": {"result"},
    "runs_in": _OF_ANY_CALL,
}
_KEYS_OF_SOME_KIND = set().union(*_KEYS_OF_KIND.values())


def kind_of(tool: spec.ToolSpec, place: Place) -> str:
    """With none of these keys, a tool is the function of its own name."""
    kinds = [kind for kind in _KEYS_OF_KIND if getattr(tool, kind) is not None]
    for extra in kinds[1:]:
        (place / extra).error(f"a tool has '{kinds[0]}' or '{extra}'; keep one")
    return kinds[0] if kinds else "function"


def check_prerequisites(written: _Written) -> None:
    for tool, place in written.values():
        for index, name in enumerate(tool.requires):
            if name not in written:
                (place / "requires" / index).error(unknown("tool", name, written))
    graph = {name: set(tool.requires) for name, (tool, _) in written.items()}
    _in_order(graph, written, "requires", "prerequisites")


def steps_first(written: _Written) -> list[str]:
    """Every tool's name, with each skill after the tools that it calls."""
    graph = {name: {step.tool for step in tool.steps or ()} for name, (tool, _) in written.items()}
    return _in_order(graph, written, "steps", "skills")


def effects_of(written: _Written) -> dict[str, spec.Effect]:
    """A skill has the strongest effect of its steps."""
    effects = {name: _own_effect(tool) for name, (tool, _) in written.items()}
    for name in steps_first(written):
        if steps := written[name].spec.steps:
            inner = (effects[step.tool] for step in steps if step.tool in effects)
            effects[name] = max(inner, key=_EFFECTS.index, default=_EFFECTS[0])
    return effects


def _own_effect(tool: spec.ToolSpec) -> spec.Effect:
    if tool.effect:
        return tool.effect
    if tool.permission_level >= 4 or tool.method in ("put", "patch", "delete"):
        return "mutating"
    return "stateful" if tool.permission_level == 2 else "read"


def _in_order(graph: dict[str, set[str]], written: _Written, key: str, what: str) -> list[str]:
    while True:
        try:
            return [name for name in TopologicalSorter(graph).static_order() if name in written]
        except CycleError as error:
            cycle = error.args[1][::-1]
            (written[cycle[0]].place / key).error(
                f"{what} form a cycle: {' -> '.join(cycle)}; remove one of them"
            )
            graph[cycle[0]].remove(cycle[1])


def check_tool(tool: Tool, place: Place, tools: Mapping[str, Tool]) -> None:
    written = tool.spec
    if kind := next((kind for kind in _KEYS_OF_KIND if getattr(written, kind) is not None), None):
        given = written.model_fields_set & _KEYS_OF_SOME_KIND
        for key in given - _KEYS_OF_KIND[kind]:
            (place / key).error(f"'{key}' has no meaning for a tool with '{kind}'; remove it")
    if tool.runs_in_client and tool.runs_after_approval:
        (place / "after_approval").error("only its caller can run this tool; remove this key")
    lookups = (argument.lookup.call for argument in tool.trusted_arguments if argument.lookup)
    for called in filter(None, (*(written.steps or ()), tool.snapshot, tool.rollback, *lookups)):
        if (inner := tools.get(called.tool)) and inner.runs_in_client:
            place.error(f"the gateway cannot call '{inner.name}' itself, as it runs in the client")
    if written.route is not None and written.service is None:
        (place / "route").error("a route is a path under /proxy/SERVICE; set 'service' too")
    for index, host in enumerate(written.redirect_hosts):
        if not _HOST.fullmatch(host):
            message = "write a host such as files.example.com, *.example.com or example.com:8443"
            (place / "redirect_hosts" / index).error(message)
    if written.redirect_hosts and written.method != "get":
        (place / "redirect_hosts").error("the gateway follows the redirects of a GET alone")
    if written.approval == "unless_trusted" and not written.trusted_arguments:
        (place / "approval").error("say which arguments need a source, in trusted_arguments")
    for argument in tool.trusted_arguments:
        other = tools.get(argument.lookup.call.tool) if argument.lookup else None
        if other and (other.is_skill or other.effect != "read"):
            at = place / "trusted_arguments" / argument.name / "confirm_with" / "tool"
            at.error(f"a lookup is a read and no skill, and '{other.name}' is not one")
    for key, planned in (("snapshot", tool.snapshot), ("rollback", tool.rollback)):
        if planned is None or (other := tools.get(planned.tool)) is None:
            continue
        if tool.effect == "read":
            (place / key).error("a read changes nothing; set 'effect: mutating', or remove this")
        elif other.is_skill:
            (place / key / "tool").error("the gateway makes this call, so it cannot be a skill")
        elif key == "snapshot" and other.effect != "read":
            (place / key / "tool").error(f"a snapshot is a read, and '{other.name}' is not")
        elif key == "rollback" and other.effect == "read":
            (place / key / "tool").error(f"'{other.name}' is a read, so it can undo nothing")
