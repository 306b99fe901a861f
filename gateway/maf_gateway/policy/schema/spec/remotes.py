"""The keys of an MCP server and of a model."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from maf_gateway.policy.schema.coercion import (
    Command,
    Count,
    Folded,
    Name,
    NotNegative,
    Positive,
    Some,
    Timeout,
)
from maf_gateway.policy.schema.spec.base import (
    Circuit,
    OAuthSpec,
    RateLimit,
    Spec,
    Tls,
    UserAssertionSpec,
)
from maf_gateway.policy.schema.spec.tools import (
    SandboxSpec,
)

Money = Annotated[NotNegative, Field(le=10**6)]


class _Remote(Spec):
    name: Name
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    oauth: OAuthSpec | None = None
    user_assertion: UserAssertionSpec | None = None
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
