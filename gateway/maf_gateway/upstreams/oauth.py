"""Access tokens for upstreams, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

from __future__ import annotations

import asyncio
import base64
import logging
import re
import ssl
import time
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote_plus

from maf_gateway.errors import Unavailable
from maf_gateway.fetching import Refused, fetch_object
from maf_gateway.logs import log
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.compile.endpoints import OAuthClient

_ASSUMED_LIFE_S = 300
_SHARE_OF_LIFE_USED = 0.8
_AFTER_FAILURE_S = 1


@dataclass(repr=False)
class _Held:
    token: str | None = None
    renew_at: float = 0
    expires_at: float = 0
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class AccessTokens:
    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], _Held] = {}

    async def get(
        self,
        client: OAuthClient,
        tls: ssl.SSLContext | None,
        proxy: Proxy | None,
        resource: str | None,
    ) -> str | None:
        """Tools with the same client share a token. None if the issuer gives none."""
        spec = client.spec
        key = (client.token_url.render(), client.client_id.render(), spec.audience, *spec.scope)
        held = self._held.setdefault((resource, *key), _Held())
        async with held.renewing:
            if time.monotonic() >= held.renew_at:
                try:
                    held.token, life_s = await _request(client, tls, proxy, resource)
                    held.expires_at = time.monotonic() + life_s
                except Unavailable as error:
                    log(logging.ERROR, "oauth_failed", cause=str(error))
                    life_s = _AFTER_FAILURE_S
                    if time.monotonic() + life_s > held.expires_at:
                        held.token = None
                held.renew_at = time.monotonic() + life_s * _SHARE_OF_LIFE_USED
        if held.token:
            client.issued.update(held.token)
        return held.token

    def forget(self, token: str) -> None:
        for held in self._held.values():
            if held.token == token:
                held.renew_at = held.expires_at = 0


async def _request(
    client: OAuthClient, tls: ssl.SSLContext | None, proxy: Proxy | None, resource: str | None
) -> tuple[str, float]:
    spec, name, secret = client.spec, client.client_id.render(), client.client_secret.render()
    optional = {"scope": " ".join(spec.scope), "audience": spec.audience}
    form = {"grant_type": "client_credentials"} | {k: v for k, v in optional.items() if v}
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
    return token, float(life) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", life) else _ASSUMED_LIFE_S
