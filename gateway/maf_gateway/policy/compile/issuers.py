"""Compiles the `identity` section: which issuers are trusted, and how their tokens are mapped."""

from __future__ import annotations

import ssl
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from maf_gateway.policy.compile.credentials import Template, compile_templates
from maf_gateway.policy.compile.endpoints import require_private
from maf_gateway.policy.compile.tls import compile_tls
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Issuer:
    spec: spec.IssuerSpec
    jwks_file: Path | None
    headers: Mapping[str, Template]
    tls: ssl.SSLContext | None


def check_user_ids(issuers: Iterable[Placed[spec.IssuerSpec]]) -> None:
    """Two issuers may give one id to different people."""
    prefixes = [(one.users.id_prefix, place) for one, place in issuers if one.users]
    for (prefix, place), (other, _) in permutations(prefixes, 2):
        if other.startswith(prefix):
            (place / "users").error("with several issuers of users, give each its own 'id_prefix'")


def compile_issuer(
    written: spec.IssuerSpec, place: Place, agents: Collection[str], resolve: bool
) -> Issuer:
    if written.jwks_file and written.jwks_url:
        (place / "jwks_file").error("keys come from 'jwks_file' or 'jwks_url'; keep one")
    if not written.jwks_file:
        key = "jwks_url" if written.jwks_url else "issuer"
        require_private(written.jwks_url or written.issuer, place / key)
    if not (written.map or written.users):
        place.error("an issuer has a 'map' to agents and roles, or 'users'; add one")
    elif bool(written.map) != bool(written.audience):
        place.error("'map' needs the 'audience' of the tokens that it maps; give both, or neither")
    if written.users and set(written.users.audience) & set(written.audience or ()):
        (place / "users" / "audience").error(
            "an agent holds its user's token, so that must pass as no other; use another audience"
        )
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
