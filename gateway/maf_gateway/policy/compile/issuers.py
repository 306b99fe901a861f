"""Compiles the `identity` section: which issuers are trusted, and how their tokens are mapped."""

from __future__ import annotations

import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.policy.compile.credentials import Template, compile_templates
from maf_gateway.policy.compile.endpoints import require_private
from maf_gateway.policy.compile.tls import compile_tls
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.schema import spec


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Issuer:
    spec: spec.IssuerSpec
    jwks_file: Path | None
    headers: Mapping[str, Template]
    tls: ssl.SSLContext | None


def compile_issuer(
    written: spec.IssuerSpec, place: Place, agents: Collection[str], resolve: bool
) -> Issuer:
    if written.jwks_file and written.jwks_url:
        (place / "jwks_file").error("keys come from 'jwks_file' or 'jwks_url'; keep one")
    if not written.jwks_file:
        key = "jwks_url" if written.jwks_url else "issuer"
        require_private(written.jwks_url or written.issuer, place / key)
    for index, mapping in enumerate(written.map):
        here = place / "map" / index
        if (mapping.agent is None) == (mapping.role is None):
            here.error("a mapping gives an 'agent' or a 'role'; write one")
        elif mapping.agent is not None and mapping.agent not in agents:
            (here / "agent").error(unknown("agent", mapping.agent, agents))
    return Issuer(
        written,
        place.file.parent / written.jwks_file if written.jwks_file else None,
        compile_templates(written.headers, place / "headers", resolve),
        compile_tls(written.tls, place / "tls") if written.tls and resolve else None,
    )
