"""The shape of a tool's arguments and of its result."""

from __future__ import annotations

import re

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.call import Call, Kind
from maf_gateway.checks import files
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, invalid_argument, invalid_arguments, unusable_result
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.text_types import Field, with_integers
from maf_gateway.upstreams.request import sent_as

# A stored answer has passed the limit on nesting, and a skill's may wrap such answers.
_ANY_DEPTH = 2**31
_WHOLE_FLOAT = re.compile(rb"[0-9](?:\.0+|[eE]\+?[0-9]+)[,\]}]")


async def arguments(call: Call, env: Environment) -> None:
    """The body is a JSON object, within the limits on size and nesting."""
    call.arguments = (await call.body()).value
    if not isinstance(call.arguments, dict):
        raise Refusal(Code.ERR721, "The arguments must be a JSON object.")
    if not call.arguments.keys().isdisjoint(call.tool.preconditions):
        call.arguments = _with_valid_preconditions(call)
    if call.framing and isinstance(call.tool.runs, Endpoint):
        call.sent_as = sent_as(call.tool.runs, call.framing)
        call.record.encoding = call.sent_as and call.framing.encoding
        # The tool might find fields in such a body that a rule or a custom check never saw.
        if call.framing.whole_body and _is_judged_by_arguments(call):
            raise Refusal(Code.ERR721, "Send this tool a JSON object or a form.")


def _with_valid_preconditions(call: Call) -> Json:
    """A model that must fill in every argument leaves one out as null or as empty text."""
    arguments = dict(call.arguments)
    for name in call.tool.preconditions.intersection(arguments):
        if arguments[name] in (None, ""):
            del arguments[name]
        elif not isinstance(arguments[name], str):
            raise invalid_argument(name, "it must be text, as the tool's header had it")
    return arguments


def _is_judged_by_arguments(call: Call) -> bool:
    """A custom check is sent the arguments, whatever its condition reads."""
    checks = call.policy.checks_for(call.agent, call.tool)
    return call.grant.reads_arguments or any(check.trigger.binds for check in checks)


async def input_schema(call: Call, env: Environment) -> None:
    """The arguments fit the tool's `input_schema`."""
    if schema := call.tool.input_schema:
        size, at = (await call.body()).size, ("tools", call.name, "input_schema")
        given = (
            await bodies.work_on(size, files.as_given, call)
            if call.uploads is not None
            else call.arguments
        )
        if call.from_links or not given.keys().isdisjoint(call.tool.preconditions):
            undeclared = call.from_links | call.tool.preconditions
            given = {name: value for name, value in given.items() if name not in undeclared}
        if breaches := await bodies.work_on(size, env.evaluator.breaches, schema, given, size):
            raise invalid_arguments(breaches, at)
        call.note("the arguments fit the schema", *at)
        call.arguments = await bodies.work_on(size, _with_integers, call, size)


def _with_integers(call: Call, size: int) -> Json:
    if not _WHOLE_FLOAT.search(jsondata.encoder_for(size)(call.arguments)):
        return call.arguments
    return with_integers(Field.of(call.tool.input_schema), call.arguments)


async def output_schema(call: Call, env: Environment) -> None:
    """A successful result fits the tool's `output_schema`. What an undo answers need not."""
    assert call.answer
    tool, answer, size = call.tool, call.answer, len(call.answer.body)
    value = answer.value
    if value is msgspec.UNSET:
        value = await bodies.work_on(size, jsondata.parse, answer.body, _ANY_DEPTH)
    call.result = bodies.Body(value, size)
    schema = tool.output_schema
    if not schema or answer.status >= 300 or answer.resolved or call.kind is Kind.UNDO:
        return
    if answer.layout:
        value = answer.layout.without_added(value)
    if keyword := await bodies.work_on(size, env.evaluator.broken_keyword, schema, value, size):
        cause, at = f"breaks the tool's output schema at {keyword}", (*tool.at, "output_schema")
        raise unusable_result(cause, has_effect=tool.effect != "read", at=at)
