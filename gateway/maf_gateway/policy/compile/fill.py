"""Compiles a tool's `fill`: the arguments that come from the end user, and not from the agent."""

from __future__ import annotations

from dataclasses import replace

from maf_gateway.policy.compile.expressions import Expression, compile_expression
from maf_gateway.policy.compile.schemas import Schema, record_of
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema import spec

USER = record_of("id", "claims")


def compile_fill(tool: spec.ToolSpec, place: Place, inputs: Schema | None) -> dict[str, Expression]:
    fill = {}
    for name, source in tool.fill.items():
        if inputs and (reason := inputs.misspelling([name])):
            (place / name).error(reason)
        if name in tool.trusted_arguments:
            (place / name).error("no agent chooses it; remove it from trusted_arguments")
        if expression := compile_expression(source, place / name, {"user": [USER]}):
            fill[name] = expression
    return fill


def offered(tool: spec.ToolSpec, inputs: Schema | None) -> Schema | None:
    """The input schema as callers are shown it. It still validates the filled arguments."""
    if not (inputs and tool.fill):
        return inputs
    document = dict(inputs.document)
    if "properties" in document:
        declared = document["properties"].items()
        document["properties"] = {name: own for name, own in declared if name not in tool.fill}
    if "required" in document:
        document["required"] = [name for name in document["required"] if name not in tool.fill]
    return replace(inputs, document=document)
