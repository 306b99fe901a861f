"""Tokens from an OIDC issuer or from Kubernetes, mapped to agents and operators."""
