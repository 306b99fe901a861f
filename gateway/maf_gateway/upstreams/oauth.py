"""Access tokens for upstreams: by client credentials (RFC 6749), or token exchange (RFC 8693)."""

from __future__ import annotations

import asyncio
import base64
import logging
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from urllib.parse import quote_plus

from cachetools import LRUCache

from maf_gateway.errors import Unavailable
from maf_gateway.fetching import Refused, fetch_object
from maf_gateway.logs import log
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.compile.endpoints import OAuthClient
from maf_gateway.upstreams.on_behalf_of import USERS_CACHED

_ASSUMED_LIFE_S = 300
_SHARE_OF_LIFE_USED = 0.8
_AFTER_FAILURE_S = 1
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
# A 401 is about the gateway's own client, and so is no verdict on the user.
_REFUSES_USER = (400, 403)


class NoToken(Exception):
    def __init__(self, cause: str = "there is no OAuth token", *, is_refused: bool = False) -> None:
        super().__init__(cause)
        self.is_refused = is_refused
        """It is this user who gets none, so trying again would not help."""


class Subject(NamedTuple):
    """What is exchanged."""

    key: tuple[object, ...]
    token: str
    is_revoked: Callable[[], bool]


@dataclass(repr=False)
class _Held:
    token: str | None = None
    renew_at: float = 0
    expires_at: float = 0
    is_refused: bool = False
    is_revoked: Callable[[], bool] = bool
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class AccessTokens:
    def __init__(self) -> None:
        self._own: dict[tuple[object, ...], _Held] = {}
        self._users: LRUCache[tuple[object, ...], _Held] = LRUCache(USERS_CACHED)

    async def get(
        self,
        client: OAuthClient,
        tls: ssl.SSLContext | None,
        proxy: Proxy | None,
        resource: str | None,
        subject: Subject | None,
    ) -> tuple[str, Callable[[], None]]:
        """Tools with the same client share a token. Also gives a function that forgets it."""
        spec = client.spec
        key = (client.token_url.render(), client.client_id.render(), spec.audience, *spec.scope)
        cache = self._users if subject else self._own
        if (held := cache.get(place := (resource, key, subject and subject.key))) is None:
            held = cache[place] = _Held()
        async with held.renewing:
            if held.is_revoked():
                _forget(held, held.token)
            if time.monotonic() >= held.renew_at:
                try:
                    held.token, life_s = await _request(client, tls, proxy, resource, subject)
                    held.expires_at = time.monotonic() + life_s
                except Unavailable as error:
                    status = error.status if isinstance(error, Refused) else None
                    held.is_refused = subject is not None and status in _REFUSES_USER
                    level = logging.WARNING if held.is_refused else logging.ERROR
                    log(level, "oauth_failed", cause=str(error))
                    life_s = _AFTER_FAILURE_S
                    if held.is_refused or time.monotonic() + life_s > held.expires_at:
                        held.token = None
                held.renew_at = time.monotonic() + life_s * _SHARE_OF_LIFE_USED
                held.is_revoked = subject.is_revoked if subject else bool
        if held.token is None:
            raise NoToken(is_refused=held.is_refused)
        if subject is None:
            client.issued.update(held.token)
        return held.token, partial(_forget, held, held.token)


def _forget(held: _Held, token: str | None) -> None:
    if held.token == token:
        held.renew_at = held.expires_at = 0


async def _request(
    client: OAuthClient,
    tls: ssl.SSLContext | None,
    proxy: Proxy | None,
    resource: str | None,
    subject: Subject | None,
) -> tuple[str, float]:
    spec, name, secret = client.spec, client.client_id.render(), client.client_secret.render()
    optional = {"scope": " ".join(spec.scope), "audience": spec.audience}
    form = {"grant_type": "client_credentials"} | {k: v for k, v in optional.items() if v}
    if subject:
        given_as = "jwt" if spec.subject_token == "assertion" else spec.subject_token
        form |= {
            "grant_type": _EXCHANGE,
            "subject_token": subject.token,
            "subject_token_type": _TOKEN_TYPE + given_as,
            "requested_token_type": f"{_TOKEN_TYPE}access_token",
        }
    headers = {"Accept": "application/json"}
    if spec.send_secret_in == "body":
        form |= {"client_id": name, "client_secret": secret}
    else:
        pair = f"{quote_plus(name)}:{quote_plus(secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    fetch = partial(fetch_object, client.token_url.render(), headers, tls, proxy)
    try:
        reply = await fetch(form | {"resource": resource} if resource else form)
    except Refused as refusal:
        # Some issuers refuse the parameter, and take the audience from the scope.
        if not (resource and refusal.status == 400):
            raise
        reply = await fetch(form)
    token, life = reply.get("access_token"), str(reply.get("expires_in"))
    if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
        raise Unavailable("its answer has no access_token")
    if subject and subject.token in token:
        raise Unavailable("it answered with the token that it was given")
    return token, float(life) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", life) else _ASSUMED_LIFE_S
