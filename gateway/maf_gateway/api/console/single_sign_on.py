"""Sends a browser to its issuer, and makes a session of the answer.

Until then the gateway stores nothing: an encrypted cookie holds the attempt, so any replica can
finish it, and nobody who is not signed in can fill the ledger.
"""

from __future__ import annotations

import asyncio
import base64
import hmac
import time
from importlib import import_module
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from maf_gateway.api.console.context import ROOT
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.keys import Unreadable
from maf_gateway.policy.compile.issuers import Issuer
from maf_gateway.policy.model import Policy

if TYPE_CHECKING:
    from maf_gateway.identity.sign_in import Attempt, RelyingParty

_ATTEMPT_S = 900
# Each tab has its own attempt, and their cookies must not outgrow a request's headers.
_MOST_ATTEMPTS = 4
_LONGEST_ADDRESS = 1024


def providers(policy: Policy) -> dict[str, str]:
    """Where each sign-in starts. That is at the public address, to which the issuer sends back."""
    return {name: f"{policy.console_url}{ROOT}/sign-in/{name}" for name in policy.sign_ins}


class SingleSignOn:
    """One request's part in a sign-in."""

    def __init__(self, gateway: Gateway, request: web.Request) -> None:
        self._gateway, self._request = gateway, request
        self.policy, self._name = gateway.policies.current, request.match_info["name"]
        if (issuer := self.policy.sign_ins.get(self._name)) is None:
            raise Refusal(Code.ERR772, "The policy has no such sign-in.")
        self._issuer: Issuer = issuer
        self.is_secure = str(self.policy.console_url).startswith("https:")
        # With this prefix, a browser lets no other host of the domain plant the cookie.
        self._prefix = "__Host-maf_sign_in_" if self.is_secure else "maf_sign_in_"
        self._place = f"sign-in/{self._name}/{issuer.spec.issuer}"

    async def start(self, wanted: str, response: web.Response) -> None:
        wanted = wanted if len(wanted) <= _LONGEST_ADDRESS else ""
        url, attempt = await (await self._party()).start(wanted, _ATTEMPT_S)
        sealed = self._gateway.stores.keyring.seal(msgspec.msgpack.encode(attempt), self._place)
        earlier = [name for name in self._request.cookies if name.startswith(self._prefix)]
        for name in earlier[: 1 - _MOST_ATTEMPTS]:
            response.del_cookie(name, secure=self.is_secure)
        response.headers["Location"] = url
        response.set_cookie(
            self._cookie(attempt.state),
            base64.b32encode(sealed).decode().rstrip("="),
            max_age=_ATTEMPT_S,
            httponly=True,
            samesite="Lax",
            secure=self.is_secure,
        )

    async def attempt(self) -> Attempt | None:
        """The one that this browser began, and that the issuer's answer is for."""
        await self._party()
        from maf_gateway.identity.sign_in import Attempt

        state = self._request.query.get("state", "")
        text = self._request.cookies.get(self._cookie(state), "")
        try:
            sealed = base64.b32decode(text + "=" * (-len(text) % 8))
            opened = self._gateway.stores.keyring.unseal(sealed, self._place)
        except (Unreadable, ValueError):
            return None
        attempt = msgspec.msgpack.decode(opened, type=Attempt)
        is_its = hmac.compare_digest(ascii(attempt.state), ascii(state))
        return attempt if is_its and time.time() < attempt.expires_at else None

    async def token(self, attempt: Attempt | None) -> str:
        """What the session keeps."""
        if attempt is None:
            reason = "the sign-in took too long, or did not begin in this browser"
            raise Refusal(Code.ERR701, "The sign-in failed.", reason=reason)
        claims = await (await self._party()).finish(attempt, self._request.query)
        return self._gateway.issuers.signed_in(self._issuer, claims)

    def forget(self, attempt: Attempt | None, response: web.Response) -> None:
        if attempt:
            response.del_cookie(self._cookie(attempt.state), secure=self.is_secure)

    def _cookie(self, state: str) -> str:
        return self._prefix + state[:8]

    async def _party(self) -> RelyingParty:
        await asyncio.to_thread(import_module, "maf_gateway.identity.sign_in")
        from maf_gateway.identity.sign_in import RelyingParty

        back = f"{providers(self.policy)[self._name]}/callback"
        return RelyingParty(self._gateway.issuers, self._issuer, self.policy.outbound_proxy, back)
