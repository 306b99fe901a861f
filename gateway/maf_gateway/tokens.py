"""JWTs for agents, operators and approvals. Each has its own audience, and passes as no other."""

from __future__ import annotations

import base64
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import jwt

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


class Role(StrEnum):
    APPROVER = "approver"
    AUDITOR = "auditor"
    ADMIN = "admin"
    ORCHESTRATOR = "orchestrator"


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    roles: frozenset[Role]

    def may(self, *roles: Role) -> bool:
        """An admin may do whatever any role may."""
        return not self.roles.isdisjoint((*roles, Role.ADMIN))

    def require(self, *roles: Role) -> None:
        if not self.may(*roles):
            needed = " or ".join(dict.fromkeys((*roles, Role.ADMIN)))
            raise Refusal(Code.ERR771, f"This needs the role {needed}.")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class UserClaims:
    """An end user, as an issuer or an orchestrator states it."""

    id: str
    claims: dict[str, Any]


class AgentClaims(NamedTuple):
    name: str
    task: str | None = None
    """The task that the token is bound to."""
    user: UserClaims | None = None
    """Whom that task was opened for."""


Vouched = Callable[[str], str | Operator | None]
"""The agent's name or the operator, for another issuer's token; None for any other token."""


class Tokens:
    def __init__(self, keyring: Keyring, vouched: Vouched = lambda _: None) -> None:
        self._vouched = vouched
        self._keyring = keyring
        # A token that fails raises, so the cache holds none but those that the gateway signed.
        self._verified = lru_cache(maxsize=4096)(self._verify)

    def for_agent(
        self, name: str, seconds: float, task: str | None = None, user: UserClaims | None = None
    ) -> str:
        claims = {"task": task} if task else {}
        if user:
            # Whoever holds a token can read it, and may not be cleared for personal data.
            sealed = self._keyring.seal(jsondata.encode(user), _USER)
            claims["user"] = base64.urlsafe_b64encode(sealed).decode()
        return self._sign(_AGENT, name, seconds, claims)

    def for_operator(self, name: str, role: Role, seconds: float) -> str:
        return self._sign(_OPERATOR, name, seconds, {"role": role.value})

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
        if token and isinstance(name := self._vouched(token), str):
            return AgentClaims(name)
        claims = self._claims(token, _AGENT)
        return AgentClaims(claims["sub"], claims.get("task"), claims.get("user"))

    def operator(self, token: str | None) -> Operator:
        if token and isinstance(operator := self._vouched(token), Operator):
            return operator
        claims = self._claims(token, _OPERATOR)
        return Operator(claims["sub"], frozenset([Role(claims["role"])]))

    def is_operators(self, token: str | None) -> bool:
        try:
            self.operator(token)
        except Refusal:
            return False
        return True

    def _sign(self, audience: str, subject: str, seconds: float, claims: dict[str, str]) -> str:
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
        keys = self._keyring.by_id.get(jwt.get_unverified_header(token).get("kid", ""))
        if keys is None:
            raise jwt.InvalidKeyError
        claims = jwt.decode(
            token,
            keys.token,
            algorithms=[_ALGORITHM],
            audience=audience,
            issuer=_ISSUER,
            options={"require": ["exp", "iss", "aud", "sub"]},
        )
        if "user" in claims:
            stated = self._keyring.unseal(base64.urlsafe_b64decode(claims["user"]), _USER)
            claims["user"] = UserClaims(**jsondata.decode(stated))
        return claims
