"""The keys of an issuer of tokens."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from maf_gateway.policy.schema.coercion import (
    Folded,
    Many,
    Name,
    Some,
)
from maf_gateway.policy.schema.spec.base import Spec, Tls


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
