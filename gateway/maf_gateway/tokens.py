"""JWTs for agents, operators and approvals. Each has its own audience, and passes as no other."""

from __future__ import annotations

import hashlib
import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import jwt
import msgspec

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal
from maf_gateway.keys import Keyring

TASK_ID = re.compile(r"[A-Za-z0-9_.:@/+=-]{1,128}")
MAX_USER_ID = 255
TASK_ID_RULE = "A task id has 1 to 128 letters, digits or any of _ . : @ / + = -"

_ISSUER = "maf-gateway"
_ALGORITHM = "HS256"
_AGENT = "maf:agent"
_OPERATOR = "maf:operator"
_APPROVAL = "maf:approval"
_USER = "token/user"
_MINTED_BY = "token/minted-by"

RefKind = Literal["token", "agent", "operator", "user"]


class TokenRef(NamedTuple):
    """A name under which a token can be revoked: its own id, or that of a subject."""

    kind: RefKind
    name: str
    issued_at: float


Refs = tuple[TokenRef, ...]


def token_id(token: str) -> str:
    """Of the signed part alone: a signature has several spellings, and in ECDSA two values."""
    return hashlib.blake2b(token.rpartition(".")[0].encode(), digest_size=16).hexdigest()


def refs_of(token: str, claims: Mapping[str, Any], kind: RefKind, name: str) -> Refs:
    """A token that does not say when it was issued is taken to be older than any revocation."""
    stated = claims.get("iat")
    issued_at = float(stated) if isinstance(stated, int | float) else 0
    return TokenRef("token", token_id(token), issued_at), TokenRef(kind, name, issued_at)


class Role(StrEnum):
    APPROVER = "approver"
    AUDITOR = "auditor"
    ADMIN = "admin"
    ORCHESTRATOR = "orchestrator"


READERS = (Role.APPROVER, Role.AUDITOR)


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    roles: frozenset[Role]
    refs: Refs = field(default=(), compare=False)
    issuer: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Those of another issuer's token."""
    user_id: str | None = field(default=None, repr=False)
    """This person's id as an end user, if it is known."""
    confirms: bool = False
    """May decide that user's calls where a tool allows it, and may then have no role at all."""

    def may(self, *roles: Role) -> bool:
        """An admin may do whatever any role may."""
        return not self.roles.isdisjoint((*roles, Role.ADMIN))

    def require(self, *roles: Role, or_confirms: bool = False) -> None:
        if not (self.may(*roles) or (or_confirms and self.confirms)):
            needed = " or ".join(dict.fromkeys((*roles, Role.ADMIN)))
            raise Refusal(Code.ERR771, f"This needs the role {needed}.")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class UserClaims:
    """An end user, as an issuer or an orchestrator states it."""

    id: str
    claims: dict[str, Any]
    refs: Refs = ()
    """Those of the user's own token."""

    @property
    def stated(self) -> dict[str, Any]:
        return {"id": self.id, "claims": self.claims}


class AgentClaims(NamedTuple):
    name: str
    task: str | None = None
    """The task that the token is bound to."""
    user: UserClaims | None = None
    """Whom that task was opened for."""
    refs: Refs = ()
    """With those of the user, and of the orchestrator's token that minted it."""


Vouched = Callable[[str], AgentClaims | Operator | None]
"""The agent or the operator, for another issuer's token; None for any other token."""


class Tokens:
    def __init__(self, keyring: Keyring, vouched: Vouched = lambda _: None) -> None:
        self._vouched = vouched
        self._keyring = keyring
        self.require_live: Callable[[Refs], None] = lambda refs: None
        """Refuses what is revoked. It runs on each use, and so no cache outlasts a revocation."""
        # A token that fails raises, so the cache holds none but those that the gateway signed.
        self._verified = lru_cache(maxsize=4096)(self._verify)

    def for_agent(
        self,
        name: str,
        seconds: float,
        task: str | None = None,
        user: UserClaims | None = None,
        minted_by: Refs = (),
    ) -> str:
        claims = _revocable() | ({"task": task} if task else {})
        if user:
            claims["user"] = self._seal(user.stated, _USER)
        if minted_by:
            claims["by"] = self._seal(minted_by, _MINTED_BY)
        return self._sign(_AGENT, name, seconds, claims)

    def for_operator(
        self, name: str, role: Role, seconds: float, user_id: str | None = None
    ) -> str:
        claims = {"role": role.value} | ({"user_id": user_id} if user_id else {})
        return self._sign(_OPERATOR, name, seconds, _revocable() | claims)

    def for_approval(self, approval_id: str, binding: str, seconds: float) -> str:
        return self._sign(_APPROVAL, approval_id, seconds, {"call": binding})

    def approval(self, token: str) -> tuple[str, str]:
        """The approval's id, and the fingerprint of the one call that it fits."""
        try:
            claims = self._claims(token, _APPROVAL)
        except Refusal as refusal:
            if refusal.reason == "expired":
                raise Refusal(Code.ERR752, "The approval has expired.") from None
            raise Refusal(Code.ERR753, "This is not an approval token.") from None
        return claims["sub"], claims["call"]

    def agent(self, token: str | None) -> AgentClaims:
        if not (token and isinstance(agent := self._vouched(token), AgentClaims)):
            claims = self._claims(token, _AGENT)
            agent = AgentClaims(
                claims["sub"], claims.get("task"), claims.get("user"), claims["refs"]
            )
        self.require_live(agent.refs)
        return agent

    def operator(self, token: str | None) -> Operator:
        if not (token and isinstance(operator := self._vouched(token), Operator)):
            claims = self._claims(token, _OPERATOR)
            roles, user_id = frozenset([Role(claims["role"])]), claims.get("user_id")
            operator = Operator(claims["sub"], roles, claims["refs"], user_id=user_id)
        self.require_live(operator.refs)
        return operator

    def is_signed_here(self, token: str) -> bool:
        """For an agent or an operator, although it may have expired or been revoked."""
        try:
            self._decode(token, [_AGENT, _OPERATOR])
        except (jwt.PyJWTError, UnicodeError):
            return False
        return True

    def is_agents(self, token: str | None) -> bool:
        try:
            self.agent(token)
        except Refusal:
            return False
        return True

    def is_operators(self, token: str | None) -> bool:
        try:
            self.operator(token)
        except Refusal:
            return False
        return True

    def _seal(self, value: object, place: str) -> str:
        """Whoever holds a token can read it, and may not be cleared for personal data."""
        return self._keyring.seal_as_text(jsondata.encode(value), place)

    def _unseal(self, sealed: str, place: str) -> Any:
        return jsondata.decode(self._keyring.unseal_text(sealed, place))

    def _sign(self, audience: str, subject: str, seconds: float, claims: dict[str, Any]) -> str:
        keys = self._keyring.current
        expiry = int(time.time() + seconds)
        body = {"iss": _ISSUER, "aud": audience, "sub": subject, "exp": expiry, **claims}
        return jwt.encode(body, keys.token, _ALGORITHM, headers={"kid": keys.id})

    def _claims(self, token: str | None, audience: str) -> dict[str, Any]:
        if not token:
            raise Refusal(Code.ERR701, "Send a token as 'Authorization: Bearer TOKEN'.")
        try:
            claims = self._verified(token, audience)
            if claims["exp"] <= time.time():
                raise jwt.ExpiredSignatureError
        except jwt.ExpiredSignatureError:
            raise Refusal(Code.ERR701, "The token has expired.", reason="expired") from None
        except (jwt.PyJWTError, UnicodeError) as error:
            reason = type(error).__name__
            raise Refusal(Code.ERR701, "The token is not valid here.", reason=reason) from None
        return claims

    def _verify(self, token: str, audience: str) -> dict[str, Any]:
        claims = self._decode(token, [audience])
        refs = refs_of(token, claims, "agent" if audience == _AGENT else "operator", claims["sub"])
        if "user" in claims:
            user = claims["user"] = UserClaims(**self._unseal(claims["user"], _USER))
            refs += (TokenRef("user", user.id, refs[0].issued_at),)
        if "by" in claims:
            refs += msgspec.convert(self._unseal(claims["by"], _MINTED_BY), Refs)
        return claims | {"refs": refs}

    def _decode(self, token: str, audiences: list[str]) -> dict[str, Any]:
        """The caller checks `exp`. The clock that gave `iat` may be a little ahead."""
        keys = self._keyring.by_id.get(jwt.get_unverified_header(token).get("kid", ""))
        if keys is None:
            raise jwt.InvalidKeyError
        return jwt.decode(
            token,
            keys.token,
            algorithms=[_ALGORITHM],
            audience=audiences,
            issuer=_ISSUER,
            options={
                "require": ["exp", "iss", "aud", "sub"],
                "verify_exp": False,
                "verify_iat": False,
            },
        )


def _revocable() -> dict[str, Any]:
    """No two tokens are equal, and `iat` is exact enough to tell each from a revocation."""
    return {"iat": round(time.time(), 6), "jti": secrets.token_urlsafe(9)}
