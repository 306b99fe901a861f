"""Compiles the `tools` section."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from maf_gateway.mcp_protocol import ANSWER_S
from maf_gateway.policy.compile import preconditions, tool_validation, trust
from maf_gateway.policy.compile.calls import PlannedCall, Skill, compile_call, compile_skill
from maf_gateway.policy.compile.credentials import Credential
from maf_gateway.policy.compile.endpoints import Endpoint, compile_endpoint
from maf_gateway.policy.compile.expressions import compile_expression
from maf_gateway.policy.compile.fill import compile_fill, offered
from maf_gateway.policy.compile.functions import Library
from maf_gateway.policy.compile.mcp_entries import compile_entry, with_schema
from maf_gateway.policy.compile.programs import Program, compile_program
from maf_gateway.policy.compile.remotes import MODEL_PREFIX, McpTool
from maf_gateway.policy.compile.reply_headers import compile_allowlist
from maf_gateway.policy.compile.restore import compile_restores
from maf_gateway.policy.compile.schemas import Schema, compile_schema
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.model import InClient, Runner, Tool
from maf_gateway.policy.schema import spec
from maf_pii import Fields

MAX_STEPS = 100

_GRACE_S = 15


@dataclass(frozen=True)
class ToolCompiler:
    written: Mapping[str, Placed[spec.ToolSpec]]
    library: Library
    limits: spec.LimitsSpec
    pii: spec.PiiSpec
    pii_types: frozenset[str]
    resolve: bool
    servers: Mapping[str, Tool] = field(default_factory=dict)
    _tools: dict[str, Tool] = field(default_factory=dict)
    _schemas: dict[str, Schema | None] = field(default_factory=dict)
    _offered: dict[str, Schema | None] = field(default_factory=dict)
    _steps: dict[str, int] = field(default_factory=dict)

    def compile(self) -> dict[str, Tool]:
        tool_validation.check_prerequisites(self.written)
        prerequisites = {name for tool, _ in self.written.values() for name in tool.requires}
        specs = {name: self._described(*entry) for name, entry in self.written.items()}
        for name, (_, place) in self.written.items():
            schema = specs[name].input_schema
            self._schemas[name] = _schema(schema, place / "input_schema", is_input=True)
            self._offered[name] = offered(specs[name], self._schemas[name])
        effects = tool_validation.effects_of(self.written)
        for name in tool_validation.steps_first(self.written):
            self._tools[name] = self._tool(specs[name], effects[name], name in prerequisites)
        tools = {name: self._tools[name] for name in self.written}
        for name, tool in tools.items():
            tool_validation.check_tool(tool, self.written[name].place, tools)
        places = {name: entry.place for name, entry in self.written.items()}
        for name, restore in list(compile_restores(tools, places)):
            tools[name] = replace(tools[name], restore=restore)
            for source in restore.sources:
                if read := tools.get(source.read_tool):
                    tools[read.name] = replace(read, saved_by=(*read.saved_by, source))
        return tools

    @cached_property
    def _trust(self) -> trust.TrustCompiler:
        return trust.TrustCompiler(self.written, self._offered, self.pii_types)

    def _described(self, tool: spec.ToolSpec, place: Place) -> spec.ToolSpec:
        """A function brings the description and the schema that its entry leaves out."""
        if tool_validation.kind_of(tool, place) != "function":
            return with_schema(tool)
        function = self.library.find(tool.function or tool.name, place, named=bool(tool.function))
        if function is None:
            return tool
        found = {
            "function": function.reference,
            "description": tool.description or function.description,
            "input_schema": function.schema(place)
            if tool.input_schema is None
            else tool.input_schema,
        }
        return tool.model_copy(update=found)

    def _tool(self, tool: spec.ToolSpec, effect: spec.Effect, is_prerequisite: bool) -> Tool:
        place, inputs = self.written[tool.name].place, self._schemas[tool.name]
        outputs = _schema(tool.output_schema, place / "output_schema", is_input=False)
        impact = None
        if tool.impact is not None:
            impact = compile_expression(tool.impact, place / "impact", {"args": [inputs]})
        if tool.pii == "ner" and not self.pii.ner:
            (place / "pii").error("name a model, as in pii: {ner: {en: en_core_web_sm}}")
        types = self._types(tool, place / "pii_types")
        runs, conditions = self._runs(tool, place, inputs), frozenset[str]()
        if isinstance(runs, Endpoint) and not tool.name.startswith(MODEL_PREFIX):
            conditions = preconditions.undeclared(tool, runs)
            runs = preconditions.placed(runs, conditions)
        external = _is_external(tool, runs)
        idempotent = effect == "read" if tool.idempotent is None else tool.idempotent
        return Tool(
            name=tool.name,
            spec=tool,
            definition=self._definition(tool, runs),
            effect=effect,
            external=external,
            # Each step of a skill has a claim of its own.
            idempotent=idempotent or isinstance(runs, Skill),
            timeout_s=tool.timeout_ms / 1000,
            longest_s=self._longest_s(tool),
            max_result_bytes=tool.max_result_bytes or self.limits.max_result_bytes,
            runs=runs,
            credentials=self._credentials(runs),
            snapshot=self._call(tool.snapshot, place / "snapshot", {"args": inputs}),
            rollback=self._call(
                tool.rollback,
                place / "rollback",
                {"args": inputs, "result": outputs} | ({"snapshot": None} if tool.snapshot else {}),
            ),
            input_schema=inputs,
            fields=runs.fields if isinstance(runs, Endpoint) else Field.of(inputs),
            offered_schema=self._offered[tool.name],
            fill=compile_fill(tool, place / "fill", inputs),
            separators=runs.separators if isinstance(runs, Endpoint) else {},
            output_schema=outputs,
            impact=impact,
            is_prerequisite=is_prerequisite,
            pii=tool.pii or ("ner" if self.pii.ner else "rules"),
            pii_types=types,
            argument_fields=self._fields(tool, place / "pii_fields", "args", types),
            result_fields=self._fields(tool, place / "pii_fields", "result", types),
            reveal=self._reveal(tool, place / "reveal", inputs),
            trusted_fields=tuple(
                self._trust.fields(tool, place / "trusted_fields", inputs, outputs)
            ),
            trusted_arguments=tuple(
                self._trust.arguments(tool, place / "trusted_arguments", inputs)
            ),
            facts={
                "name": tool.name,
                "level": tool.permission_level,
                "effect": effect,
                "domain": tool.domain or "",
                "external": external,
            },
            reply_headers=compile_allowlist(tool.reply_headers, place / "reply_headers"),
            preconditions=conditions,
            runs_after_approval=tool.after_approval == "run"
            or any(step.runs_after_approval for step in self._step_tools(tool)),
        )

    def _runs(self, tool: spec.ToolSpec, place: Place, inputs: Schema | None) -> Runner:
        if tool.endpoint is not None:
            return compile_endpoint(tool, place, inputs, resolve=self.resolve)
        if tool.runs_in is not None:
            return InClient()
        if tool.mcp is not None:
            return compile_entry(tool.mcp, place / "mcp", self.servers)
        if tool.steps is None:
            return compile_program(tool, place, inputs, self.library.sources, resolve=self.resolve)
        self._steps[tool.name] = sum(1 + self._steps.get(step.tool, 0) for step in tool.steps)
        if self._steps[tool.name] > MAX_STEPS:
            (place / "steps").error(f"with its inner skills, this has over {MAX_STEPS} steps")
        return compile_skill(tool, place, inputs, self._offered)

    def _credentials(self, runs: Runner) -> tuple[Credential, ...]:
        if isinstance(runs, McpTool):
            return server.credentials if (server := self.servers.get(runs.server)) else ()
        return () if isinstance(runs, Skill) else runs.credentials

    def _call(
        self, written: spec.CallSpec | None, place: Place, scope: Mapping[str, Schema | None]
    ) -> PlannedCall | None:
        return compile_call(written, place, scope, self._offered) if written else None

    def _step_tools(self, tool: spec.ToolSpec) -> list[Tool]:
        return [found for step in tool.steps or () if (found := self._tools.get(step.tool))]

    def _longest_s(self, tool: spec.ToolSpec) -> float:
        if tool.steps:
            return sum(step.longest_s for step in self._step_tools(tool))
        # Waiting for a sandbox, or checking a pin, may take as long as the call itself.
        own_s = tool.timeout_ms / 1000 * (1 if tool.endpoint else 2)
        return own_s + _GRACE_S + (ANSWER_S if tool.mcp else 0)

    def _definition(self, tool: spec.ToolSpec, runs: Runner) -> str:
        parts: list[object] = [tool.model_dump(exclude={"enabled"}, exclude_defaults=True)]
        if isinstance(runs, Endpoint):
            parts += [runs.origin, runs.path]
        elif isinstance(runs, McpTool) and (server := self.servers.get(runs.server)):
            parts.append(server.definition)
        elif isinstance(runs, Program) and runs.script:
            parts.append(runs.script.content)
        elif tool.function:
            parts.append(self.library.digest)
        parts += [step.definition for step in self._step_tools(tool)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def _types(self, tool: spec.ToolSpec, place: Place) -> frozenset[str] | None:
        for name in set(tool.pii_types or ()) - self.pii_types:
            place.error(unknown("PII type", name, self.pii_types))
        chosen = tool.pii_types or self.pii.types
        return self.pii_types.intersection(chosen) if chosen else None

    def _fields(
        self, tool: spec.ToolSpec, place: Place, side: str, types: frozenset[str] | None
    ) -> Fields | None:
        """A path starts with `args.` or `result.`; with neither, it is in the result."""
        labels, exempt = {}, []
        for written, label in tool.pii_fields.items():
            if written.startswith("args.") != (side == "args"):
                continue
            path = written.removeprefix(f"{side}.")
            try:
                Fields(exempt=[path])
            except ValueError as error:
                (place / written).error(str(error))
                continue
            if label == "exempt":
                exempt.append(path)
            elif label in self.pii_types:
                labels[path] = label
            else:
                (place / written).error(unknown("PII type", label, {"exempt", *self.pii_types}))
        kept = tool.keep_url_parameters
        return Fields(labels, exempt, types, kept) if labels or exempt or types or kept else None

    def _reveal(
        self, tool: spec.ToolSpec, place: Place, inputs: Schema | None
    ) -> dict[tuple[str, ...], frozenset[str]]:
        reveal = {}
        for written, types in tool.reveal.items():
            path = written.replace("[]", "").split(".")
            if inputs and (reason := inputs.misspelling(path)):
                (place / written).error(reason)
            for name in types:
                if name == "secret":
                    (place / written).error("a secret is never revealed; put it in headers")
                elif name not in self.pii_types:
                    (place / written).error(unknown("PII type", name, self.pii_types))
                elif self.pii.masks.get(name, "placeholder") != "placeholder":
                    (place / written).error(f"pii.masks leaves '{name}' no placeholder to reveal")
            reveal[tuple(path)] = frozenset(types)
        return reveal


def _schema(written: dict[str, object] | None, place: Place, *, is_input: bool) -> Schema | None:
    return None if written is None else compile_schema(written, place, is_input=is_input)


def _is_external(tool: spec.ToolSpec, runs: Runner) -> bool:
    if tool.external is not None:
        return tool.external
    return isinstance(runs, Endpoint | McpTool | InClient) or bool(tool.sandbox.hosts)
