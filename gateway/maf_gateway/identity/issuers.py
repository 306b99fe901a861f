"""Verifies another issuer's token, and maps it to an agent, an operator or an end user."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jwt

from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.identity.key_sets import KeySet
from maf_gateway.policy.compile.issuers import Issuer
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.tokens import MAX_USER_ID, AgentClaims, Operator, Role, UserClaims, refs_of

_CLOCK_SKEW_S = 30


class Issuers:
    def __init__(self, policies: PolicyWatcher) -> None:
        self._policies = policies
        self._key_sets: defaultdict[tuple[object, ...], KeySet] = defaultdict(KeySet)
        self._peek = lru_cache(maxsize=1024)(_peek)
        # A refresh makes new keys, and a reload new issuers, so neither leaves a stale entry.
        self._verified = lru_cache(maxsize=1024)(_verify)
        self._verified_users = lru_cache(maxsize=4096)(_verify_user)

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

    async def may_have_signed(self, token: str) -> bool:
        """Whatever its claims. A token must be revocable while its issuer is down, too."""
        name, key_id = self._peek(token)
        if (issuer := self._policies.current.issuers.get(name)) is None:
            return False
        await self.learn_key_of(token)
        try:
            # A key that is unknown here may be one that the issuer has only just published.
            if key := self._keys(issuer).key(key_id):
                jwt.PyJWS().decode(token, key, algorithms=[key.algorithm_name])
        except jwt.PyJWTError:
            return False
        except Unavailable:
            pass
        return True

    def identify(self, token: str) -> AgentClaims | Operator | None:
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

    async def user(self, token: str) -> UserClaims:
        name, key_id = self._peek(token)
        issuer = self._policies.current.issuers.get(name)
        if not (issuer and issuer.spec.users):
            raise _invalid_user("the policy does not list its issuer for users")
        if (keys := self._keys(issuer)).lacks(key_id):
            await self._refresh(issuer)
        if (key := keys.key(key_id)) is None:
            raise _invalid_user("its issuer has no such key")
        user, expires_at = self._verified_users(token, issuer, key)
        if expires_at <= time.time():
            raise _invalid_user("it has expired")
        return user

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


def _decode(token: str, issuer: Issuer, key: jwt.PyJWK, audience: list[str]) -> dict[str, Any]:
    return jwt.decode(
        token,
        key,
        algorithms=[key.algorithm_name],
        audience=audience,
        issuer=issuer.spec.issuer,
        leeway=_CLOCK_SKEW_S,
        options={"require": ["exp", "iss", "aud", "sub"]},
    )


def _verify_user(token: str, issuer: Issuer, key: jwt.PyJWK) -> tuple[UserClaims, float]:
    users = issuer.spec.users
    assert users
    try:
        claims = _decode(token, issuer, key, users.audience)
    except jwt.ExpiredSignatureError:
        raise _invalid_user("it has expired") from None
    except jwt.PyJWTError as error:
        raise _invalid_user(type(error).__name__) from None
    if any(mapping.agent and _matches(mapping.claims, claims) for mapping in issuer.spec.map):
        raise _invalid_user("it is an agent's token")
    if not _matches(users.claims, claims):
        raise _invalid_user("it lacks a claim that the policy requires of users")
    user_id = _name(claims, users.id_claim)
    if not user_id or len(user_id) > MAX_USER_ID:
        raise _invalid_user(f"it has no usable '{users.id_claim}'")
    user_id = users.id_prefix + user_id
    return UserClaims(user_id, claims, refs_of(token, claims, "user", user_id)), float(
        claims["exp"]
    )


def _verify(token: str, issuer: Issuer, key: jwt.PyJWK) -> tuple[AgentClaims | Operator, float]:
    spec = issuer.spec
    try:
        claims = _decode(token, issuer, key, spec.audience or [])
    except jwt.PyJWTError as error:
        raise _invalid(type(error).__name__) from None
    matched = [mapping for mapping in spec.map if _matches(mapping.claims, claims)]
    # An agent is never also an operator, or it could approve its own calls.
    if agents := {mapping.agent for mapping in matched if mapping.agent}:
        if len(agents) > 1:
            raise _invalid("policy maps it to several agents")
        (agent,) = agents
        return AgentClaims(agent, refs=refs_of(token, claims, "agent", agent)), float(claims["exp"])
    # An agent holds its user's token, and must not be able to approve its own calls with it.
    if spec.users and _matches({"aud": spec.users.audience}, claims):
        raise _invalid("it is a user's token")
    if not (matched and (name := _name(claims, spec.name_claim))):
        raise _invalid("policy maps it to nobody")
    roles = frozenset(Role(str(m.role)) for m in matched)
    return Operator(name, roles, refs_of(token, claims, "operator", name)), float(claims["exp"])


def _name(claims: Mapping[str, Any], claim: str) -> str | None:
    name = _plain(claims.get(claim))
    is_unverified = claim == "email" and str(claims.get("email_verified")).lower() == "false"
    return name if isinstance(name, str) and not is_unverified else None


def _matches(required: Mapping[str, Sequence[str | bool]], claims: Mapping[str, Any]) -> bool:
    for name, wanted in required.items():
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


def _invalid_user(reason: str) -> Refusal:
    detail = f"The token in MAF-User-Token is not valid here: {reason}."
    return Refusal(Code.ERR701, detail, reason=f"the user's token: {reason}")


def _invalid(reason: str) -> Refusal:
    return Refusal(Code.ERR701, "The token is not valid here.", reason=reason)
