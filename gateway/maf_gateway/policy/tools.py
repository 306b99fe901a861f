"""Compiles the `tools` section."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from maf_gateway.policy import spec
from maf_gateway.policy.endpoints import compile_endpoint
from maf_gateway.policy.expressions import compile_expression
from maf_gateway.policy.faults import Place, unknown
from maf_gateway.policy.model import Tool
from maf_gateway.policy.schemas import Schema, compile_schema
from maf_gateway.policy.sections import Placed
from maf_pii import Fields


@dataclass(frozen=True)
class ToolCompiler:
    limits: spec.LimitsSpec
    pii: spec.PiiSpec
    pii_types: frozenset[str]
    resolve: bool

    def compile(self, written: Mapping[str, Placed[spec.ToolSpec]]) -> dict[str, Tool]:
        _check_prerequisites(written)
        prerequisites = {name for tool, _ in written.values() for name in tool.requires}
        return {name: self._tool(*entry, name in prerequisites) for name, entry in written.items()}

    def _tool(self, tool: spec.ToolSpec, place: Place, is_prerequisite: bool) -> Tool:
        inputs = outputs = impact = None
        if tool.input_schema is not None:
            inputs = compile_schema(tool.input_schema, place / "input_schema", is_input=True)
        if tool.output_schema is not None:
            outputs = compile_schema(tool.output_schema, place / "output_schema", is_input=False)
        if tool.impact is not None:
            impact = compile_expression(tool.impact, place / "impact", {"args": [inputs]})
        if tool.pii == "ner" and not self.pii.ner:
            (place / "pii").fault("name a model, as in pii: {ner: {en: en_core_web_sm}}")
        effect = tool.effect or _default_effect(tool)
        return Tool(
            name=tool.name,
            spec=tool,
            effect=effect,
            idempotent=effect == "read" if tool.idempotent is None else tool.idempotent,
            timeout_s=tool.timeout_ms / 1000,
            max_result_bytes=tool.max_result_bytes or self.limits.max_result_bytes,
            endpoint=compile_endpoint(tool, place, inputs, resolve=self.resolve),
            input_schema=inputs,
            output_schema=outputs,
            impact=impact,
            is_prerequisite=is_prerequisite,
            pii=tool.pii or ("ner" if self.pii.ner else "rules"),
            argument_fields=self._fields(tool, place / "pii_fields", "args"),
            result_fields=self._fields(tool, place / "pii_fields", "result"),
            reveal=self._reveal(tool, place / "reveal", inputs),
            facts={
                "name": tool.name,
                "level": tool.permission_level,
                "effect": effect,
                "domain": tool.domain or "",
                "external": tool.external,
            },
        )

    def _fields(self, tool: spec.ToolSpec, place: Place, side: str) -> Fields | None:
        """A path starts with `args.` or `result.`; with neither, it is in the result."""
        labels, exempt = {}, []
        for written, label in tool.pii_fields.items():
            if written.startswith("args.") != (side == "args"):
                continue
            path = written.removeprefix(f"{side}.")
            try:
                Fields(exempt=[path])
            except ValueError as error:
                (place / written).fault(str(error))
                continue
            if label == "exempt":
                exempt.append(path)
            elif label in self.pii_types:
                labels[path] = label
            else:
                (place / written).fault(unknown("PII type", label, {"exempt", *self.pii_types}))
        return Fields(labels, exempt) if labels or exempt else None

    def _reveal(
        self, tool: spec.ToolSpec, place: Place, inputs: Schema | None
    ) -> dict[tuple[str, ...], frozenset[str]]:
        reveal = {}
        for written, types in tool.reveal.items():
            path = written.replace("[]", "").split(".")
            if inputs and (reason := inputs.misspelling(path)):
                (place / written).fault(reason)
            for name in types:
                if name == "secret":
                    (place / written).fault("a secret is never revealed; put it in headers")
                elif name not in self.pii_types:
                    (place / written).fault(unknown("PII type", name, self.pii_types))
                elif self.pii.masks.get(name, "placeholder") != "placeholder":
                    (place / written).fault(f"pii.masks leaves '{name}' no placeholder to reveal")
            reveal[tuple(path)] = frozenset(types)
        return reveal


def _default_effect(tool: spec.ToolSpec) -> spec.Effect:
    if tool.permission_level >= 4 or tool.method in ("put", "patch", "delete"):
        return "mutating"
    return "stateful" if tool.permission_level == 2 else "read"


def _check_prerequisites(written: Mapping[str, Placed[spec.ToolSpec]]) -> None:
    for tool, place in written.values():
        for index, name in enumerate(tool.requires):
            if name not in written:
                (place / "requires" / index).fault(unknown("tool", name, written))
    graph = {name: set(tool.requires) for name, (tool, _) in written.items()}
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            (written[cycle[0]].place / "requires").fault(
                f"prerequisites form a cycle: {' -> '.join(cycle)}; remove one of them"
            )
            graph[cycle[0]].remove(cycle[1])
        else:
            return
