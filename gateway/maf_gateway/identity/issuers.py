"""Verifies another issuer's token, and maps it to an agent or an operator."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jwt

from maf_gateway.errors import Code, Refusal
from maf_gateway.identity.key_sets import KeySet
from maf_gateway.policy.compile.issuers import Issuer
from maf_gateway.policy.schema.spec import ClaimMapping
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.tokens import Operator, Role

_CLOCK_SKEW_S = 30


class Issuers:
    def __init__(self, policies: PolicyWatcher) -> None:
        self._policies = policies
        self._key_sets: defaultdict[tuple[object, ...], KeySet] = defaultdict(KeySet)
        self._peek = lru_cache(maxsize=1024)(_peek)
        # A refresh makes new keys, and a reload new issuers, so neither leaves a stale entry.
        self._verified = lru_cache(maxsize=1024)(_verify)

    async def learn_key_of(self, token: str) -> None:
        """Run before `identify`, so that the first token after a rotation is already accepted."""
        name, key_id = self._peek(token)
        if (issuer := self._policies.current.issuers.get(name)) and self._keys(issuer).lacks(
            key_id
        ):
            await self._refresh(issuer)

    async def refresh(self) -> None:
        issuers = self._policies.current.issuers.values()
        await asyncio.gather(*(self._refresh(i) for i in issuers if self._keys(i).is_due))

    def identify(self, token: str) -> str | Operator | None:
        if not (issuers := self._policies.current.issuers):
            return None
        name, key_id = self._peek(token)
        if (issuer := issuers.get(name)) is None:
            return None
        if (key := self._keys(issuer).key(key_id)) is None:
            raise _invalid("its issuer has no such key")
        identity, expires_at = self._verified(token, issuer, key)
        if expires_at <= time.time():
            raise Refusal(Code.ERR701, "The token has expired.", reason="expired")
        return identity

    async def _refresh(self, issuer: Issuer) -> None:
        await self._keys(issuer).refresh(issuer, self._policies.current.outbound_proxy)

    def _keys(self, issuer: Issuer) -> KeySet:
        return self._key_sets[issuer.spec.issuer, issuer.spec.jwks_url, issuer.jwks_file]


def _peek(token: str) -> tuple[str, str | None]:
    """The issuer and key id that a token claims, before anything is verified."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, UnicodeError):
        return "", None
    return str(parts["payload"].get("iss")), parts["header"].get("kid")


def _verify(token: str, issuer: Issuer, key: jwt.PyJWK) -> tuple[str | Operator, float]:
    spec = issuer.spec
    try:
        claims = jwt.decode(
            token,
            key,
            algorithms=[key.algorithm_name],
            audience=spec.audience,
            issuer=spec.issuer,
            leeway=_CLOCK_SKEW_S,
            options={"require": ["exp", "iss", "aud", "sub"]},
        )
    except jwt.PyJWTError as error:
        raise _invalid(type(error).__name__) from None
    matched = [mapping for mapping in spec.map if _matches(mapping, claims)]
    # An agent is never also an operator, or it could approve its own calls.
    if agents := {mapping.agent for mapping in matched if mapping.agent}:
        if len(agents) > 1:
            raise _invalid("policy maps it to several agents")
        return agents.pop(), float(claims["exp"])
    name = claims.get(spec.name_claim)
    unverified = spec.name_claim == "email" and str(claims.get("email_verified")).lower() == "false"
    if not (matched and name and isinstance(name, str)) or unverified:
        raise _invalid("policy maps it to nobody")
    return Operator(name, frozenset(Role(str(m.role)) for m in matched)), float(claims["exp"])


def _matches(mapping: ClaimMapping, claims: Mapping[str, Any]) -> bool:
    for name, wanted in mapping.claims.items():
        found = _claim(claims, name)
        values = found if isinstance(found, list) else [found]
        if not any(type(v) is type(w) and v == w for v in map(_plain, values) for w in wanted):
            return False
    return True


def _plain(value: object) -> object:
    return str(value) if type(value) is int else value


def _claim(claims: Any, name: str) -> Any:
    """A dot steps into an object, unless it is part of a name, as in `kubernetes.io.namespace`."""
    if not isinstance(claims, dict):
        return None
    if name in claims:
        return claims[name]
    head = next((key for key in claims if name.startswith(f"{key}.")), None)
    return None if head is None else _claim(claims[head], name[len(head) + 1 :])


def _invalid(reason: str) -> Refusal:
    return Refusal(Code.ERR701, "The token is not valid here.", reason=reason)
