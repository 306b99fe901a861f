"""Puts real values in place of placeholders, for the arguments and types that a tool lists."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from maf_gateway import bodies
from maf_gateway.audit.record import PiiFinding
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_pii import PLACEHOLDER

_Path = tuple[str, ...]
_Rewrite = Callable[[re.Match[str], _Path, frozenset[str]], str]


async def reveal(call: Call, env: Environment) -> None:
    """The task's placeholders get their values back, in the arguments that `reveal` lists."""
    tool, arguments = call.tool, call.arguments
    if not tool.reveal:
        return
    size, most = (await call.body()).size, call.policy.limits.max_request_bytes
    if placeholders := await bodies.work_on(size, _placeholders_in, tool, arguments):
        values = await env.inspector.values_to_reveal(call, placeholders)
        call.arguments = await bodies.work_on(size, _revealed, tool, arguments, values, most)
        call.pii.revealed = values
        call.pii.added_bytes += sum(map(len, values.values()))
        if (sent := call.pii.as_sent) is not None:
            call.pii.as_sent = await bodies.work_on(size, _with_those_known, tool, sent, values)


def _placeholders_in(tool: Tool, arguments: Json) -> list[str]:
    found: dict[str, None] = {}

    def collect(match: re.Match[str], path: _Path, types: frozenset[str]) -> str:
        if match[1].lower() not in types:
            message = f"it takes placeholders of these types alone: {', '.join(sorted(types))}"
            raise invalid_argument(".".join(path), message)
        found[match[0]] = None
        return ""

    _rewrite(arguments, (), frozenset(), tool, collect)
    return list(found)


def _revealed(tool: Tool, arguments: Json, values: Mapping[str, str], max_growth: int) -> Json:
    def resolve(match: re.Match[str], path: _Path, _: frozenset[str]) -> str:
        nonlocal max_growth
        if (value := values.get(match[0])) is None:
            message = "it holds a placeholder that does not come from this task"
            raise invalid_argument(".".join(path), message)
        max_growth -= len(value)
        if max_growth < 0:
            raise Refusal(Code.ERR723, "With their real values, the arguments are too large.")
        return value

    return _rewrite(arguments, (), frozenset(), tool, resolve)


def _with_those_known(tool: Tool, arguments: Json, values: Mapping[str, str]) -> Json:
    return _rewrite(arguments, (), frozenset(), tool, lambda m, *_: values.get(m[0], m[0]))


def types_not_allowed(tool: Tool, arguments: Json, findings: Iterable[PiiFinding]) -> set[str]:
    """The types of personal data in the arguments, apart from what `reveal` lets the tool have."""
    if not tool.reveal or _has_key_like_a_path(arguments):
        return {seen.type for seen in findings}
    types = set()
    for pii_type, written in {(seen.type, seen.field) for seen in findings}:
        path = tuple(written.replace("[]", "").split("."))
        if not any(path[: len(at)] == at and pii_type in ok for at, ok in tool.reveal.items()):
            types.add(pii_type)
    return types


def _has_key_like_a_path(value: Json) -> bool:
    """A key such as `to.x` would pass for a field inside `to`."""
    if isinstance(value, dict):
        return any("." in k or "[]" in k or _has_key_like_a_path(v) for k, v in value.items())
    return isinstance(value, list) and any(map(_has_key_like_a_path, value))


def _rewrite(value: Json, path: _Path, types: frozenset[str], tool: Tool, to: _Rewrite) -> Json:
    types |= tool.reveal.get(path, frozenset())
    if isinstance(value, dict):
        return {key: _rewrite(item, (*path, key), types, tool, to) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewrite(item, path, types, tool, to) for item in value]
    if types and isinstance(value, str):
        return PLACEHOLDER.sub(lambda match: to(match, path, types), value)
    return value
