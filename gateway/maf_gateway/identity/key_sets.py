"""An issuer's public keys and discovery document, kept fresh through its rotations."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from contextlib import suppress

import jwt

from maf_gateway import jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.fetching import fetch_object
from maf_gateway.jsondata import Json
from maf_gateway.logs import log
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.compile.endpoints import is_private
from maf_gateway.policy.compile.issuers import Issuer

REFRESH_S = 300
# Anyone can send a token with a new key id, and must not make the gateway hammer the issuer.
MIN_PAUSE_S = 5
TRUSTED_FOR_S = 3600

_ALGORITHMS = {f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)} | {
    "EdDSA"
}


class KeySet:
    def __init__(self) -> None:
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    def key(self, key_id: str | None) -> jwt.PyJWK | None:
        if time.monotonic() - self._fetched_at > TRUSTED_FOR_S:
            raise Unavailable("the keys of the token's issuer cannot be fetched")
        return self._keys.get(key_id)

    def lacks(self, key_id: str | None) -> bool:
        return key_id not in self._keys

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._fetched_at > REFRESH_S

    async def refresh(self, issuer: Issuer, proxy: Proxy | None) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried_at < MIN_PAUSE_S:
                return
            try:
                self._keys = await fetch_keys(issuer, proxy)
                self._fetched_at = time.monotonic()
            except Unavailable as error:
                log(logging.ERROR, "jwks_failed", issuer=issuer.spec.issuer, cause=str(error))
            self._tried_at = time.monotonic()


class Metadata:
    """An issuer's discovery document. Anyone can start a sign-in, so a failure is kept too."""

    def __init__(self) -> None:
        self._found: dict[str, Json] | str = ""
        self._due_at = -math.inf
        self._fetching = asyncio.Lock()

    async def get(self, issuer: Issuer, proxy: Proxy | None) -> dict[str, Json]:
        async with self._fetching:
            if time.monotonic() >= self._due_at:
                try:
                    self._found, pause_s = await discover(issuer, proxy), REFRESH_S
                except Unavailable as error:
                    self._found, pause_s = str(error), MIN_PAUSE_S
                self._due_at = time.monotonic() + pause_s
        if isinstance(self._found, str):
            raise Unavailable(f"the issuer's discovery document cannot be read: {self._found}")
        return self._found


async def fetch_keys(issuer: Issuer, proxy: Proxy | None) -> dict[str | None, jwt.PyJWK]:
    """Each key has one algorithm, which is never symmetric."""
    listed = (await _document(issuer, proxy)).get("keys")
    if not isinstance(listed, list):
        raise Unavailable("the document has no list of keys")
    keys: dict[str | None, jwt.PyJWK] = {}
    for entry in listed:
        with suppress(AttributeError, TypeError, ValueError, jwt.PyJWTError):
            key = jwt.PyJWK(entry)
            if key.algorithm_name in _ALGORITHMS and key.public_key_use in (None, "sig"):
                keys[key.key_id] = key
    if len(keys) == 1:
        (keys[None],) = keys.values()
    return keys


async def discover(issuer: Issuer, proxy: Proxy | None) -> dict[str, Json]:
    name = issuer.spec.issuer
    url = f"{name.rstrip('/')}/.well-known/openid-configuration"
    found = await fetch_object(url, _headers(issuer), issuer.tls, proxy)
    if found.get("issuer") != name:
        raise Unavailable("its discovery document names another issuer")
    return found


def _headers(issuer: Issuer) -> dict[str, str]:
    return {name: value.render() for name, value in issuer.headers.items()}


async def _document(issuer: Issuer, proxy: Proxy | None) -> dict[str, Json]:
    try:
        if issuer.jwks_file:
            text = await asyncio.to_thread(issuer.jwks_file.read_text, "utf-8-sig")
            return dict(jsondata.decode(text))
        if (url := issuer.spec.jwks_url) is None:
            url = str((await discover(issuer, proxy)).get("jwks_uri"))
            if not is_private(url):
                raise Unavailable("its discovery document names no https keys")
        return await fetch_object(url, _headers(issuer), issuer.tls, proxy)
    except (OSError, TypeError, ValueError) as error:
        raise Unavailable(type(error).__name__) from None
