"""The keys that apply to the whole gateway."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from maf_gateway.policy.schema.coercion import (
    Count,
    Folded,
    Many,
    Name,
    Positive,
    Some,
)
from maf_gateway.policy.schema.spec.base import Spec

Event = Literal[
    "approval.requested",
    "approval.decided",
    "approval.withdrawn",
    "approval.finished",
    "call.blocked",
    "tool.unregistered",
    "tool.changed",
    "outcome.unknown",
    "agent.demoted",
]


class McpSpec(Spec):
    allowed_origins: Many[Folded[str]] = []
    authorization_servers: Many[str] | None = None
    public_url: Annotated[str, Field(pattern=r"^https?://[!#-\[\]-~]+$")] | None = None


class TaskSpec(Spec):
    max_calls: Count | None = None
    max_tokens: Count | None = None
    ttl_s: Positive = 86400
    rollback_s: Positive = 7 * 86400

    # The kernel enforces these.
    step_retries: Annotated[int, Field(ge=0)] = 1
    max_hops: Count = 6
    max_iterations: Count = 12
    global_timeout_s: Positive = 120
    outage_timeout_s: Annotated[float, Field(ge=0)] = 900


class ApprovalsSpec(Spec):
    ttl_s: Positive = 86400
    token_ttl_s: Positive = 3600
    max_pending: Annotated[Count, Field(le=500)] = 20
    impact_window_s: Positive = 600


class ConsoleSpec(Spec):
    url: str


class WebhookSpec(Spec):
    name: Name
    url: str
    secret: str | None = None
    headers: dict[str, str] = {}
    format: Folded[Literal["json", "slack"]] = "json"
    events: Some[Folded[Event]] | None = None


class OutboundProxySpec(Spec):
    url: str
    except_: Annotated[Many[str], Field(alias="except")] = []


class LimitsSpec(Spec):
    max_request_bytes: Annotated[Count, Field(le=64 * 2**20)] = 2**20
    max_prompt_bytes: Annotated[Count, Field(le=64 * 2**20)] | None = None
    max_result_bytes: Annotated[Count, Field(le=64 * 2**20)] = 8 * 2**20
    max_depth: Annotated[Count, Field(le=64)] = 64
    max_calls_in_flight: Count = 2048
    max_sandboxes: Count = 8
    max_expression_cost: Count = 20_000_000
    max_memory_bytes: Annotated[Count, Field(ge=16 * 2**20)] | None = None


class AuditSpec(Spec):
    retention_days: Annotated[Positive, Field(le=36500)] | None = None
    max_body_bytes: Count = 64 * 1024
    max_findings: Annotated[Count, Field(le=10_000)] = 1000


class PatternSpec(Spec):
    type: Folded[str]
    regex: str


class PiiSpec(Spec):
    ner: dict[Folded[Literal["en", "zh"]], str] = {}
    types: Some[Folded[str]] | None = None
    patterns: Many[PatternSpec] = []
    allow: Many[str] = []
    masks: dict[Folded[str], Folded[Literal["placeholder", "redact", "partial"]]] = {}
