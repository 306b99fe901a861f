"""Compiles the `policy` section: the rules."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from maf_gateway.policy.compile.expressions import compile_expression
from maf_gateway.policy.compile.fill import USER
from maf_gateway.policy.compile.names import Names
from maf_gateway.policy.compile.schemas import Schema, record_of
from maf_gateway.policy.diagnostics import Diagnostic, Place, unknown
from maf_gateway.policy.model import Rule, Tool
from maf_gateway.policy.schema import spec

_AGENT = record_of("name", "level")
_TOOL = record_of("name", "level", "effect", "domain", "external")
_MODEL = record_of("name", "cleared_for_pii")
_STAGES_OF_KEY = {
    **dict.fromkeys(
        ("tool", "tool_effect", "domain", "tool_invokes_network"), ("tool_call", "tool_result")
    ),
    "target": ("message",),
    "model": ("model",),
}


@dataclass(frozen=True)
class RuleCompiler:
    tools: Mapping[str, Tool]
    tool_names: Names
    agent_names: Names
    models: Collection[str]
    domains: Collection[str]
    pii_types: Collection[str]
    warnings: list[Diagnostic]

    def compile(self, written: spec.RuleSpec, place: Place) -> Rule:
        self._check_names(written.condition, place / "condition")
        self._check_consistency(written, place)
        lists = self._lists(written.condition, place / "condition")
        condition = written.condition.model_copy(update=lists)
        sets = {key: frozenset(names) for key, names in lists.items()}
        rule = Rule(
            written.rule,
            written.model_copy(update={"condition": condition}),
            when=None,
            agents=sets.get("agent"),
            tools=sets.get("tool"),
            targets=sets.get("target"),
            whitelist=sets.get("tool_whitelist"),
        )
        if (source := written.condition.when) is None:
            return rule
        scope = self._scope(rule) | {"user": [USER]}
        when = compile_expression(source, place / "condition" / "when", scope)
        return replace(rule, when=when)

    def _scope(self, rule: Rule) -> dict[str, Sequence[Schema | None]]:
        if rule.spec.stage == "message":
            return {"agent": [_AGENT], "target": [_AGENT], "payload": []}
        if rule.spec.stage == "model":
            return {"agent": [_AGENT], "model": [_MODEL], "args": []}
        names = rule.spec.condition.tool or self.tools
        tools = [t for name in names if (t := self.tools.get(name)) and rule.covers_tool(t)]
        scope: dict[str, Sequence[Schema | None]] = {
            "agent": [_AGENT],
            "tool": [_TOOL],
            "args": [tool.input_schema for tool in tools],
        }
        if rule.spec.stage == "tool_result":
            scope["result"] = [tool.output_schema for tool in tools]
        return scope

    def _lists(self, condition: spec.Condition, place: Place) -> dict[str, list[str]]:
        """Those of tools and of agents, with their patterns and groups written out."""
        return {
            key: names.expand(entries, place / key)
            for key, names in (
                ("agent", self.agent_names),
                ("target", self.agent_names),
                ("tool", self.tool_names),
                ("tool_whitelist", self.tool_names),
            )
            if (entries := getattr(condition, key)) is not None
        }

    def _check_names(self, condition: spec.Condition, place: Place) -> None:
        for key, what, known in (
            ("model", "model", self.models),
            ("domain", "domain", self.domains),
            ("data_contains", "PII type", self.pii_types),
        ):
            for index, name in enumerate(getattr(condition, key) or ()):
                if name not in known:
                    (place / key / index).error(unknown(what, name, known))

    def _check_consistency(self, rule: spec.RuleSpec, place: Place) -> None:
        """A rule that would quietly do less than it seems to is an error."""
        given = rule.condition.model_fields_set
        for key in given:
            if getattr(rule.condition, key) is None:
                (place / "condition" / key).error(
                    f"'{key}' has no value; give it one, or remove it"
                )
        if "tool_whitelist" in given:
            if rule.action != "allow" or rule.stage != "tool_call":
                (place / "action").error("a tool_whitelist needs 'action: allow', at tool_call")
            for key in given - {"tool_whitelist", "agent", "level"}:
                (place / "condition" / key).error(f"a whitelist cannot depend on '{key}'")
        elif rule.effect == "enforce_tool_whitelist":
            (place / "effect").error("add tool_whitelist to the condition")
        elif rule.action == "allow":
            message = "with no tool_whitelist, this rule neither grants a tool nor lifts a deny"
            self.warnings.append(Diagnostic(place.file, place.line, message))
        if rule.effect in ("block", "block_and_alert") and rule.action != "deny":
            (place / "effect").error(f"'{rule.effect}' needs 'action: deny'")
        if rule.action == "require_approval" and rule.stage != "tool_call":
            (place / "action").error("a hold works at tool_call alone; use 'action: deny' here")
        for key in given & _STAGES_OF_KEY.keys():
            if rule.stage not in _STAGES_OF_KEY[key]:
                (place / "condition" / key).error(f"'{key}' has no meaning at stage {rule.stage}")
