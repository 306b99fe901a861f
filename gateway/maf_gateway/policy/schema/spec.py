"""The policy format: every key that a file may hold, with its type and default."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from maf_gateway.policy.schema import coercion
from maf_gateway.policy.schema.coercion import (
    Cel,
    Command,
    Count,
    Folded,
    Identifier,
    Level,
    Many,
    MediaRange,
    Name,
    NotNegative,
    Positive,
    Share,
    Some,
    Timeout,
    Verbatim,
)

Money = Annotated[NotNegative, Field(le=10**6)]
Effect = Literal["read", "stateful", "mutating"]
Stage = Literal["tool_call", "tool_result", "message", "model"]
Action = Literal["allow", "deny", "require_approval"]
Location = Literal["path", "query", "header", "body"]
Encoding = Literal["json", "form", "multipart", "text", "binary"]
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


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Nothing changes a spec, so the tools of a large policy can share a default."""
        return self


class RateLimit(Spec):
    calls_per_second: Count | None = None
    calls_per_minute: Count | None = None
    calls_per_hour: Count | None = None
    calls_per_day: Count | None = None

    def windows(self) -> list[tuple[int, int]]:
        """Each limit that is set, with its window in seconds."""
        limits = (
            (self.calls_per_second, 1),
            (self.calls_per_minute, 60),
            (self.calls_per_hour, 3600),
            (self.calls_per_day, 86400),
        )
        return [(limit, seconds) for limit, seconds in limits if limit]


class Circuit(Spec):
    failures: Count = 5
    cooldown_s: Positive = 30


class Tls(Spec):
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class Placement(Spec):
    location: Folded[Location] = Field(alias="in")
    name: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    slashes: bool = False
    nested: bool = False
    allow_reserved: bool = False


class OAuthSpec(Spec):
    token_url: str
    client_id: str
    client_secret: str
    scope: Many[str] = []
    audience: str | None = None
    send_secret_in: Folded[Literal["header", "body"]] = "header"


class CallSpec(Spec):
    tool: Name
    arguments: dict[str, Cel] = {}


class StepSpec(CallSpec):
    id: Identifier | None = None


class SandboxSpec(Spec):
    cpu_s: Annotated[Count, Field(le=3600)] = 10
    memory_mb: Annotated[Count, Field(ge=64, le=2**20)] = 512
    processes: Annotated[Count, Field(le=4096)] = 16
    workspace_mb: Annotated[Count, Field(le=64)] = 16
    hosts: Many[Folded[str]] = []
    files: Many[str] = []
    env: dict[str, str] = {}


class McpToolSpec(Spec):
    server: Name
    tool: str | None = None
    prompt: str | None = None
    resource: str | None = None
    instructions: Literal[True] | None = None
    pin: str | None = None
    text_pin: str | None = None
    title: str | None = None
    mime_type: str | None = None


class TrustSpec(Spec):
    request: bool = True
    results_of: Many[Name] | None = None
    values: Many[Verbatim] = []
    otherwise: Folded[Literal["require_approval", "deny"]] = "require_approval"


class RestoreSpec(Spec):
    from_: Annotated[Many[Name], Field(alias="from")]
    same: Many[str] | None = None
    into: Many[str] = []


class ToolSpec(Spec):
    name: Name
    description: str = ""
    endpoint: str | None = None
    mcp: McpToolSpec | None = None
    command: Command | None = None
    function: str | None = None
    steps: Annotated[list[StepSpec], Field(min_length=1)] | None = None
    method: Folded[Literal["get", "post", "put", "patch", "delete"]] = "post"
    permission_level: Level
    effect: Folded[Effect] | None = None
    enabled: bool = True
    external: bool | None = None
    domain: Folded[Name] | None = None
    service: Name | None = None
    route: str | None = None

    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    arguments: dict[str, Annotated[Placement, BeforeValidator(coercion.placement)]] = {}
    body: Folded[Encoding] | None = None
    body_argument: str | None = None
    content_type: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    oauth: OAuthSpec | None = None
    tls: Tls | None = None
    reply_headers: Many[Folded[str]] | None = None
    redirect_hosts: Many[Folded[str]] = []
    stdout: Folded[Literal["text", "json"]] | None = None
    sandbox: SandboxSpec = SandboxSpec()
    result: Cel | None = None
    fill: dict[str, Cel] = {}

    timeout_ms: Timeout = 30_000
    max_result_bytes: Count | None = None
    rate_limit: RateLimit = RateLimit()
    total_rate_limit: RateLimit = RateLimit()
    user_rate_limit: RateLimit = RateLimit()
    max_concurrency: Count | None = None
    circuit: Circuit = Circuit()

    idempotent: bool | None = None
    idempotency_key: Folded[Literal["optional", "required"]] = "optional"
    requires: Many[Name] = []

    approval: Folded[Literal["by_level", "always"]] = "by_level"
    after_approval: Folded[Literal["wait", "run"]] = "wait"
    impact: Cel | None = None
    approval_threshold: NotNegative | None = None
    approvers: Some[str] | None = None
    approvals_required: Annotated[Count, Field(le=10)] = 1
    snapshot: CallSpec | None = None
    rollback: CallSpec | None = None

    pii: Annotated[Literal["off", "rules", "ner"], BeforeValidator(coercion.off)] | None = None
    pii_fields: dict[str, Folded[str]] = {}
    pii_types: Some[Folded[str]] | None = None
    keep_url_parameters: Many[str] = []
    binary_types: Many[MediaRange] = []
    reveal: dict[str, Some[Folded[str]]] = {}
    restore: RestoreSpec | None = None
    placeholders: Folded[Literal["refuse", "pass"]] | None = None

    trusted_fields: Many[str] = []
    trusted_arguments: Annotated[
        dict[str, Annotated[TrustSpec, BeforeValidator(coercion.defaults)]],
        BeforeValidator(coercion.keyed),
    ] = {}


class _Remote(Spec):
    name: Name
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    oauth: OAuthSpec | None = None
    tls: Tls | None = None


class McpServerSpec(_Remote):
    stateless: bool = True
    url: str | None = None
    command: Command | None = None
    sandbox: SandboxSpec = SandboxSpec()


class Price(Spec):
    """For a million tokens."""

    input: Money
    output: Money = 0
    cached_input: Money | None = None
    cache_write: Money | None = None


class ModelSpec(_Remote):
    name: Annotated[str, Field(pattern=r"^[\w.:/@+-]{1,128}$")]
    api: Folded[Literal["openai", "anthropic"]] = "openai"
    base_url: str
    api_key: str | None = None
    provider_model: str | None = None
    cleared_for_pii: bool = False
    pii_types: Some[Folded[str]] | None = None
    price: Price | None = None
    max_cost_per_day: Positive | None = None
    max_cost_per_month: Positive | None = None
    stored_ttl_s: Positive = 30 * 86400
    timeout_ms: Timeout = 300_000
    max_wait_s: Annotated[NotNegative, Field(le=120)] = 20
    rate_limit: RateLimit = RateLimit()
    total_rate_limit: RateLimit = RateLimit()
    user_rate_limit: RateLimit = RateLimit()
    max_concurrency: Count | None = None
    circuit: Circuit = Circuit()


class ClaimMapping(Spec):
    claims: Annotated[dict[str, Some[str | bool]], Field(min_length=1)]
    agent: Name | None = None
    role: Folded[Literal["approver", "auditor", "admin", "orchestrator"]] | None = None


class UsersSpec(Spec):
    audience: Some[str]
    id_claim: str = "sub"
    id_prefix: str = ""
    claims: dict[str, Some[str | bool]] = {}


class IssuerSpec(Spec):
    issuer: str
    audience: Some[str] | None = None
    map: Many[ClaimMapping] = []
    users: UsersSpec | None = None
    name_claim: str = "sub"
    jwks_url: str | None = None
    jwks_file: str | None = None
    headers: dict[str, str] = {}
    tls: Tls | None = None


class McpSpec(Spec):
    allowed_origins: Many[Folded[str]] = []
    authorization_servers: Many[str] | None = None
    public_url: Annotated[str, Field(pattern=r"^https?://[!#-\[\]-~]+$")] | None = None


class AutonomySpec(Spec):
    bad_in_a_row: Annotated[Count, Field(le=1000)] = 8
    evaluations: Annotated[Count, Field(le=1000)] = 8
    window: Annotated[Count, Field(le=1000)] = 20
    min_calls: Count = 10
    min_success_rate: Share = 0.7
    max_refusal_rate: Share = 0.25
    max_tool_error_rate: Share = 0.25
    lapses_after_days: Positive | None = None


class UserBudgets(Spec):
    max_calls_per_day: Count | None = None
    max_tokens_per_day: Count | None = None
    max_cost_per_day: Positive | None = None
    max_cost_per_month: Positive | None = None


class AgentSpec(Spec):
    name: Name
    description: str = ""
    level: Level
    tools: Many[Name] = []
    domains: Many[Folded[Name]] = []
    models: Many[str] = []
    max_calls_per_task: Count | None = None
    max_tokens_per_task: Count | None = None
    max_tokens_per_day: Count | None = None
    max_cost_per_day: Positive | None = None
    max_cost_per_month: Positive | None = None
    provider_tools: Many[Folded[Name]] = []
    require_task_token: bool = False
    require_user: bool = False
    per_user: UserBudgets = UserBudgets()
    autonomy: AutonomySpec = AutonomySpec()

    # The kernel's keys may share the file.
    model: Any = None
    system_prompt: Any = None
    needs: Any = None
    max_iterations: Any = None
    state_store: Any = None
    task_type: Any = None
    timeout_s: Any = None
    output: Any = None
    delegates: Any = None
    memory: Any = None
    budget: Any = None
    on_failure: Any = None
    trace_store: Any = None
    shares: Any = None
    min_confidence: Any = None
    unmask: Any = None


class Condition(Spec):
    agent: Some[Name] | None = None
    level: Some[Level] | None = None
    tool: Some[Name] | None = None
    tool_effect: Some[Folded[Effect]] | None = None
    domain: Some[Folded[Name]] | None = None
    target: Some[Name] | None = None
    model: Some[str] | None = None
    tool_invokes_network: bool | None = None
    data_contains: Some[Folded[str]] | None = None
    when: Cel | None = None
    tool_whitelist: Many[Name] | None = None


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


class ApprovalsSpec(Spec):
    ttl_s: Positive = 86400
    token_ttl_s: Positive = 3600
    max_pending: Annotated[Count, Field(le=500)] = 20
    impact_window_s: Positive = 600


class WebhookSpec(Spec):
    name: Name
    url: str
    secret: str | None = None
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
