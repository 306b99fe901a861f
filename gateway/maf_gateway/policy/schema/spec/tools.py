"""The keys of a tool."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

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
    Selector,
    Some,
    Timeout,
    Verbatim,
)
from maf_gateway.policy.schema.spec.base import (
    Circuit,
    OAuthSpec,
    RateLimit,
    Spec,
    Tls,
    UserAssertionSpec,
)
from maf_gateway.policy.schema.spec.identity import ApproverSpec

Effect = Literal["read", "stateful", "mutating"]

Location = Literal["path", "query", "header", "body"]

Encoding = Literal["json", "form", "multipart", "text", "binary"]


class Placement(Spec):
    location: Folded[Location] = Field(alias="in")
    name: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    slashes: bool = False
    nested: bool = False
    allow_reserved: bool = False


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
    plain_env: Many[str] = []

    # For an MCP server.
    code: Many[str] = []
    readable: Many[str] = []
    writable: Many[str] = []
    cwd: str | None = None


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


class LookupSpec(CallSpec):
    when: Cel | None = None


class TrustedFieldSpec(Spec):
    path: str | None = None
    only: Some[Folded[str]] | None = None
    when: Cel | None = None
    named_in_request: Cel | None = None
    trust_echo: bool = False

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A tool's definition holds this, and a changed definition voids its approvals."""
        keys = dump(self)
        return self.path if keys.keys() == {"path"} else keys


class TrustSpec(Spec):
    only: Some[Folded[str]] | None = None
    request: bool = True
    results_of: Many[Selector] | None = None
    approvals_of: Many[Selector] = []
    values: Many[Verbatim] = []
    domains: Many[Folded[str]] = []
    confirm_with: LookupSpec | None = None
    otherwise: Folded[Literal["require_approval", "deny"]] = "require_approval"


class RestoreSpec(Spec):
    from_: Annotated[Many[Selector], Field(alias="from")]
    same: Many[str] | None = None
    into: Many[str] = []


class ToolGroupSpec(Spec):
    name: Name
    description: str = ""
    tools: Many[Selector] = []
    except_: Annotated[Many[Selector], Field(alias="except")] = []
    effect: Some[Folded[Effect]] | None = None

    @property
    def members(self) -> list[str]:
        return self.tools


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
    user_assertion: UserAssertionSpec | None = None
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
    requires: Many[Selector] = []
    runs_in: Folded[Literal["client"]] | None = None

    approval: Folded[Literal["by_level", "always", "unless_trusted", "unless_in_scope"]] = (
        "by_level"
    )
    after_approval: Folded[Literal["wait", "run"]] = "wait"
    impact: Cel | None = None
    approval_threshold: NotNegative | None = None
    approvers: Some[Annotated[ApproverSpec, BeforeValidator(coercion.approver)]] | None = None
    approvals_required: Annotated[Count, Field(le=10)] = 1
    self_approval: Folded[Literal["by_role", "confirm", "forbid"]] = "by_role"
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

    trusted_fields: Many[Annotated[TrustedFieldSpec, BeforeValidator(coercion.field_path)]] = []
    trusted_arguments: Annotated[
        dict[str, Annotated[TrustSpec, BeforeValidator(coercion.defaults)]],
        BeforeValidator(coercion.keyed),
    ] = {}
