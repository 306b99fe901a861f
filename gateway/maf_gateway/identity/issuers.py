"""Verifies another issuer's token, and maps it to an agent, an operator or an end user."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from functools import lru_cache
from typing import Any

import jwt

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.identity.claims import matches, name_in
from maf_gateway.identity.key_sets import KeySet, Metadata
from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.policy.compile.issuers import Issuer
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.tokens import MAX_USER_ID, AgentClaims, Operator, Role, UserClaims, refs_of

CLOCK_SKEW_S = 30

_SIGNED_IN = ".signed-in"


class Issuers:
    def __init__(self, policies: PolicyWatcher, keyring: Keyring) -> None:
        self._policies, self._keyring = policies, keyring
        self._metadata: defaultdict[str, Metadata] = defaultdict(Metadata)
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
        if token.endswith(_SIGNED_IN):
            return self._of_session(token)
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

    async def metadata(self, issuer: Issuer) -> dict[str, Json]:
        proxy = self._policies.current.outbound_proxy
        return await self._metadata[issuer.spec.issuer].get(issuer, proxy)

    async def verify(self, token: str, issuer: Issuer, audience: str) -> dict[str, Any]:
        """The claims of a token that must be this issuer's. Raises PyJWT's errors."""
        await self.learn_key_of(token)
        if (key := self._keys(issuer).key(self._peek(token)[1])) is None:
            raise jwt.InvalidKeyError
        return _decode(token, issuer, key, [audience])

    def signed_in(self, issuer: Issuer, claims: dict[str, Any]) -> str:
        """A token for a session to keep. It holds claims, so the present policy gives the roles."""
        assert issuer.sign_in
        now = time.time()
        kept = claims | {"iat": now, "exp": now + issuer.sign_in.spec.session_s}
        return self._keyring.seal_as_text(jsondata.encode(kept), _SIGNED_IN) + _SIGNED_IN

    def _of_session(self, token: str) -> Operator:
        try:
            sealed = token.removesuffix(_SIGNED_IN)
            claims = jsondata.decode(self._keyring.unseal_text(sealed, _SIGNED_IN))
        except (Unreadable, ValueError):
            raise _invalid("it is no session's") from None
        issuer = self._policies.current.issuers.get(claims["iss"])
        if not (issuer and issuer.sign_in) or claims["exp"] <= time.time():
            raise Refusal(Code.ERR701, "The session has ended.", reason="expired")
        if not isinstance(operator := _mapped(token, issuer, claims), Operator):
            raise _invalid("policy maps it to an agent")
        return operator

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
        leeway=CLOCK_SKEW_S,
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
    if any(mapping.agent and matches(mapping.claims, claims) for mapping in issuer.spec.map):
        raise _invalid_user("it is an agent's token")
    if not matches(users.claims, claims):
        raise _invalid_user("it lacks a claim that the policy requires of users")
    user_id = name_in(claims, users.id_claim)
    if not user_id or len(user_id) > MAX_USER_ID:
        raise _invalid_user(f"it has no usable '{users.id_claim}'")
    user_id = users.id_prefix + user_id
    return UserClaims(user_id, claims, refs_of(token, claims, "user", user_id)), float(
        claims["exp"]
    )


def _verify(token: str, issuer: Issuer, key: jwt.PyJWK) -> tuple[AgentClaims | Operator, float]:
    try:
        claims = _decode(token, issuer, key, issuer.spec.audience or [])
    except jwt.PyJWTError as error:
        raise _invalid(type(error).__name__) from None
    return _mapped(token, issuer, claims), float(claims["exp"])


def _mapped(token: str, issuer: Issuer, claims: dict[str, Any]) -> AgentClaims | Operator:
    spec = issuer.spec
    matched = [mapping for mapping in spec.map if matches(mapping.claims, claims)]
    # An agent is never also an operator, or it could approve its own calls.
    if agents := {mapping.agent for mapping in matched if mapping.agent}:
        if len(agents) > 1:
            raise _invalid("policy maps it to several agents")
        (agent,) = agents
        return AgentClaims(agent, refs=refs_of(token, claims, "agent", agent))
    # An agent holds its user's token, and must not be able to approve its own calls with it.
    if spec.users and matches({"aud": spec.users.audience}, claims):
        raise _invalid("it is a user's token")
    stated = name_in(claims, spec.user_id_claim) if spec.user_id_claim else None
    user_id = (spec.users.id_prefix if spec.users else "") + stated if stated else None
    confirms = issuer.confirms and user_id is not None
    name = name_in(claims, spec.name_claim) if matched else user_id if confirms else None
    if not name:
        raise _invalid(
            f"it has no usable '{spec.name_claim}'" if matched else "policy maps it to nobody"
        )
    refs = refs_of(token, claims, "operator", name)
    if user_id and not matched:
        refs = refs_of(token, claims, "user", user_id)
    roles = frozenset(Role(str(mapping.role)) for mapping in matched)
    return Operator(name, roles, refs, spec.issuer, claims, user_id, confirms)


def _invalid_user(reason: str) -> Refusal:
    detail = f"The token in MAF-User-Token is not valid here: {reason}."
    return Refusal(Code.ERR701, detail, reason=f"the user's token: {reason}")


def _invalid(reason: str) -> Refusal:
    return Refusal(Code.ERR701, "The token is not valid here.", reason=reason)
