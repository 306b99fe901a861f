"""Tells an MCP client where to get a token (RFC 9728)."""

from __future__ import annotations

from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.spec import IssuerSpec


def authorization_servers(policy: Policy) -> list[str]:
    """Clients take the first, so it must be one at which they can get an agent's token."""
    if policy.mcp.authorization_servers is not None:
        return policy.mcp.authorization_servers
    issuers = [issuer.spec for issuer in policy.issuers.values() if not _is_kubernetes(issuer.spec)]
    return [issuer.issuer for issuer in sorted(issuers, key=_unlikeliness)]


def _unlikeliness(issuer: IssuerSpec) -> tuple[bool, bool]:
    """An issuer whose keys must be given may have no metadata for a client to find."""
    has_agents = any(mapping.agent for mapping in issuer.map)
    return not has_agents, bool(issuer.jwks_url or issuer.jwks_file)


def _is_kubernetes(issuer: IssuerSpec) -> bool:
    """A cluster signs its service accounts' tokens, and has no endpoint that gives one out."""
    claims = [claim for mapping in issuer.map for claim in mapping.claims.items()]
    return "//kubernetes.default" in issuer.issuer or any(
        name.startswith("kubernetes.io") or str(value).startswith("system:serviceaccount:")
        for name, values in claims
        for value in values
    )
