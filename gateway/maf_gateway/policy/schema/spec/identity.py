"""The keys of an issuer of tokens."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from maf_gateway.policy.schema.coercion import (
    Folded,
    Many,
    Name,
    Positive,
    Some,
)
from maf_gateway.policy.schema.spec.base import Spec, Tls

Claims = dict[str, Some[str | bool]]
"""Each claim must have one of its values."""


class ApproverSpec(Spec):
    name: str | None = None
    group: str | None = None
    claims: Claims = {}
    issuer: str | None = None

    @property
    def wanted(self) -> Claims:
        return self.claims | {"groups": [self.group]} if self.group else self.claims

    @property
    def text(self) -> str | None:
        """The entry as one string, if it can be written as one."""
        if self.claims or self.issuer:
            return None
        return f"group:{self.group}" if self.group else self.name

    @model_serializer(mode="wrap")
    def _dumped(self, in_full: SerializerFunctionWrapHandler) -> Any:
        """A stored approval holds a digest of its tool's entry, in which these are strings."""
        return in_full(self) if self.text is None else self.text


class ClaimMapping(Spec):
    claims: Annotated[Claims, Field(min_length=1)]
    agent: Name | None = None
    role: Folded[Literal["approver", "auditor", "admin", "orchestrator"]] | None = None


class UsersSpec(Spec):
    audience: Some[str]
    id_claim: str = "sub"
    id_prefix: str = ""
    claims: Claims = {}


class SignInSpec(Spec):
    client_id: str
    client_secret: str | None = None
    send_secret_in: Folded[Literal["header", "body"]] = "header"
    name: Name = "sso"
    scope: Many[str] = ["email", "profile"]
    userinfo: bool = True
    session_s: Annotated[Positive, Field(le=12 * 3600)] = 3600


class IssuerSpec(Spec):
    issuer: str
    audience: Some[str] | None = None
    map: Many[ClaimMapping] = []
    users: UsersSpec | None = None
    sign_in: SignInSpec | None = None
    name_claim: str = "sub"
    user_id_claim: str | None = None
    jwks_url: str | None = None
    jwks_file: str | None = None
    headers: dict[str, str] = {}
    tls: Tls | None = None
