"""Compiles the `identity` section: which issuers are trusted, and how their tokens are mapped."""

from __future__ import annotations

import ssl
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from maf_gateway.policy.compile.credentials import Template, compile_template, compile_templates
from maf_gateway.policy.compile.endpoints import is_private, require_private
from maf_gateway.policy.compile.tls import compile_tls
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class SignInClient:
    spec: spec.SignInSpec
    client_id: Template
    client_secret: Template | None


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Issuer:
    spec: spec.IssuerSpec
    jwks_file: Path | None
    headers: Mapping[str, Template]
    tls: ssl.SSLContext | None
    sign_in: SignInClient | None
    confirms: bool
    """Its people may confirm their own calls, and so need no role."""


def check_user_ids(issuers: Iterable[Placed[spec.IssuerSpec]]) -> None:
    """Two issuers may give one id to different people."""
    prefixes = [(one.users.id_prefix, place) for one, place in issuers if one.users]
    for (prefix, place), (other, _) in permutations(prefixes, 2):
        if other.startswith(prefix):
            (place / "users").error("with several issuers of users, give each its own 'id_prefix'")


def issuers_of_users(issuers: Iterable[spec.IssuerSpec]) -> set[str]:
    """Those whose `user_id_claim` cannot give the id of another issuer's user."""
    with_ids = [one for one in issuers if one.users or one.user_id_claim]
    return {
        one.issuer for one in with_ids if one.user_id_claim and (one.users or len(with_ids) == 1)
    }


def check_sign_ins(issuers: Iterable[Placed[spec.IssuerSpec]], console_url: str | None) -> None:
    names = set()
    for one, place in issuers:
        if one.sign_in is None:
            continue
        if not (console_url and is_private(console_url)):
            (place / "sign_in").error(
                "the issuer sends people back to the console, so set 'console: {url: ...}' to an "
                "https address, or to http on this machine"
            )
        # With a redirect URI for each issuer, none can pass its answer off as another's.
        if one.sign_in.name in names:
            (place / "sign_in").error("with several issuers, give each sign-in its own 'name'")
        names.add(one.sign_in.name)


def compile_issuer(
    written: spec.IssuerSpec,
    place: Place,
    agents: Collection[str],
    resolve: bool,
    *,
    confirms: bool,
) -> Issuer:
    if written.jwks_file and written.jwks_url:
        (place / "jwks_file").error("keys come from 'jwks_file' or 'jwks_url'; keep one")
    if not written.jwks_file:
        key = "jwks_url" if written.jwks_url else "issuer"
        require_private(written.jwks_url or written.issuer, place / key)
    has_people = bool(written.map or written.user_id_claim)
    if not (has_people or written.users):
        place.error("an issuer has a 'map' to agents and roles, or 'users'; add one")
    elif not has_people and written.sign_in:
        (place / "sign_in").error("nobody could sign in; add a 'map' to roles, or 'user_id_claim'")
    elif has_people and not (written.audience or written.sign_in):
        key = "map" if written.map else "user_id_claim"
        place.error(f"'{key}' needs the 'audience' of the tokens that it maps, or 'sign_in'")
    elif written.audience and not has_people:
        place.error("'audience' is that of the tokens that 'map' maps; give both, or neither")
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
        _compile_sign_in(written, place, resolve),
        confirms,
    )


def _compile_sign_in(issuer: spec.IssuerSpec, place: Place, resolve: bool) -> SignInClient | None:
    if (written := issuer.sign_in) is None:
        return None
    require_private(issuer.issuer, place / "issuer")
    place /= "sign_in"
    client_id, secret = (
        compile_template(written.client_id, place / "client_id", resolve=resolve),
        None,
    )
    if issuer.users and client_id.render() in issuer.users.audience:
        (place / "client_id").error("agents hold this client's tokens; give the console its own")
    if written.client_secret is not None:
        secret = compile_template(written.client_secret, place / "client_secret", resolve=resolve)
    return SignInClient(written, client_id, secret)
