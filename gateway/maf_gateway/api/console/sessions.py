"""Who is signed in. The cookie is a random id for an operator's token, encrypted in the ledger.

Every replica therefore knows a session, signing out ends it everywhere, and a cookie is no token.
"""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from maf_gateway.call import Call, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.keys import Unreadable
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed
from maf_gateway.tokens import READERS, Operator

LONGEST_S = 12 * 3600

_COOKIE = re.compile(r"[0-9a-f]{64}")


class Session(NamedTuple):
    key: str
    token: str
    operator: Operator
    form_key: str
    """The CSRF token. Another site cannot read it, and so cannot forge a form."""


_NO_TOKEN = "That is no token, or only a part of one. Paste all that maf-gateway token printed."
_WHY_REFUSED = {
    "InvalidKeyError": (
        "This token was made with another secret than this gateway's. Make it with the gateway's "
        "own folder as --state, or with its MAF_SECRET. If an identity provider made it, the "
        "policy does not list that issuer."
    ),
    "InvalidSignatureError": "This token's signature is wrong, so it may have been cut short.",
    "InvalidAudienceError": "This is not an operator's token. Make one with --operator and --role.",
    "DecodeError": _NO_TOKEN,
    None: _NO_TOKEN,
}


def why_refused(refusal: Refusal) -> str:
    if refusal.code is not Code.ERR701 or refusal.reason == "expired":
        return refusal.detail
    return _WHY_REFUSED.get(refusal.reason, f"{refusal.detail} The cause: {refusal.reason}.")


class Sessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._fingerprints = gateway.stores.fingerprints
        self._tokens = Sealed(gateway.stores.ledger, gateway.stores.keyring, str)

    async def find(self, cookie: str) -> Session | None:
        """The token is verified each time, so a session ends when its token does."""
        key = self._key(cookie) if _COOKIE.fullmatch(cookie) else None
        if key is None or (sealed := await self._gateway.stores.ledger.get(key)) is None:
            return None
        try:
            token = self._tokens.open(key, sealed) or ""
        except Unreadable:
            return None  # The secret was retired, and its sessions with it.
        await self._gateway.issuers.learn_key_of(token)
        try:
            operator = self._gateway.tokens.operator(token)
        except Refusal as refusal:
            if refusal.code is Code.ERR701:
                return None
            raise
        return Session(key, token, operator, self._fingerprints.of("console form", cookie))

    async def sign_in(
        self, call: Call, fetch: Callable[[], Awaitable[str]] | None = None
    ) -> Outcome:
        """With the call's token, or with the one that `fetch` gets. Its result is the cookie."""
        handler, cookie = self._gateway.handler, secrets.token_hex(32)

        async def steps(call: Call) -> bytes:
            call.record.action = "sign_in"
            token = call.token = await fetch() if fetch else call.token or ""
            await self._gateway.issuers.learn_key_of(token)
            handler.identify_operator(call, *READERS, or_confirms=True)
            kept = self._tokens.put(self._key(cookie), token, time.time() + LONGEST_S)
            await handler.commit_action(call, [kept])
            return cookie.encode()

        return await handler.handle(call, steps)

    async def sign_out(self, call: Call, session: Session) -> Outcome:
        async def steps(call: Call) -> bytes:
            call.record.action = "sign_out"
            self._gateway.handler.act_as(call, session.operator)
            await self._gateway.handler.commit_action(call, [Change.put(session.key, None)])
            return b"null"

        return await self._gateway.handler.handle(call, steps)

    async def record_forgery(self, call: Call, session: Session, refusal: Refusal) -> None:
        async def steps(call: Call) -> bytes:
            call.record.action = "submit_form"
            self._gateway.handler.act_as(call, session.operator)
            raise refusal

        await self._gateway.handler.handle(call, steps)

    def _key(self, cookie: str) -> str:
        return f"console-session/{self._fingerprints.of('console session', cookie)}"
