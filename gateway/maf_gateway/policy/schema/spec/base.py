"""What several kinds of entry share."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from maf_gateway.policy.schema.coercion import (
    Count,
    Folded,
    Many,
    Positive,
)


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


class OAuthSpec(Spec):
    token_url: str
    client_id: str
    client_secret: str
    scope: Many[str] = []
    audience: str | None = None
    send_secret_in: Folded[Literal["header", "body"]] = "header"
    grant: Folded[Literal["client_credentials", "token_exchange"]] = "client_credentials"
    subject_token: Folded[Literal["access_token", "id_token", "jwt", "assertion"]] = "access_token"


class UserAssertionSpec(Spec):
    audience: Annotated[str, Field(min_length=1)]
    issuer: Annotated[str, Field(min_length=1)] = "maf-gateway"
    header: str = "MAF-User-Assertion"
    claims: Many[str] = []
    ttl_s: Annotated[int, Field(ge=10, le=3600)] = 60
