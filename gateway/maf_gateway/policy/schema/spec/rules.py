"""The keys of a rule and of a custom check."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from maf_gateway.policy.schema.coercion import (
    Cel,
    Count,
    Folded,
    Level,
    Many,
    Name,
    Selector,
    Some,
)
from maf_gateway.policy.schema.spec.base import Spec, Tls
from maf_gateway.policy.schema.spec.tools import (
    Effect,
)

Stage = Literal["tool_call", "tool_result", "message", "model"]

Action = Literal["allow", "deny", "require_approval"]


class Condition(Spec):
    agent: Some[Selector] | None = None
    level: Some[Level] | None = None
    tool: Some[Selector] | None = None
    tool_effect: Some[Folded[Effect]] | None = None
    domain: Some[Folded[Name]] | None = None
    target: Some[Selector] | None = None
    model: Some[str] | None = None
    tool_invokes_network: bool | None = None
    data_contains: Some[Folded[str]] | None = None
    when: Cel | None = None
    tool_whitelist: Many[Selector] | None = None


class RuleSpec(Spec):
    rule: Name
    description: str = ""
    action: Folded[Action]
    stage: Folded[Stage] = "tool_call"
    mode: Folded[Literal["enforce", "shadow"]] = "enforce"
    effect: Folded[Literal["block", "block_and_alert", "enforce_tool_whitelist"]] | None = None
    condition: Condition


class CheckSpec(Spec):
    name: Name
    description: str = ""
    url: str | None = None
    function: str | None = None
    headers: dict[str, str] = {}
    tls: Tls | None = None
    stage: Folded[Stage] = "tool_call"
    mode: Folded[Literal["enforce", "shadow"]] = "enforce"
    condition: Condition = Condition()
    timeout_ms: Annotated[Count, Field(le=60_000)] = 2000
    cleared_for_pii: bool = False
