"""OpenID Connect's authorization code flow with PKCE, for the console.

Authlib writes the requests and validates the ID token's claims. It sends nothing itself, so that
the issuer's `tls` and the outbound proxy apply. It is slow to import, so it is loaded on first use.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard
from urllib.parse import parse_qsl

import jwt
from authlib.common.security import generate_token
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.fetching import Refused, fetch_object
from maf_gateway.identity.issuers import CLOCK_SKEW_S, Issuers
from maf_gateway.jsondata import Json
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.compile.endpoints import is_private
from maf_gateway.policy.compile.issuers import Issuer

_JSON = {"Accept": "application/json"}
# Only these are repeated to the person and in the audit, since anyone can write the URL.
_ERRORS = {
    *("access_denied", "invalid_request", "invalid_scope", "unauthorized_client", "server_error"),
    *("unsupported_response_type", "temporarily_unavailable", "login_required", "consent_required"),
}


class Attempt(NamedTuple):
    """What a browser keeps, encrypted, while it is at the issuer."""

    state: str
    nonce: str
    verifier: str
    wanted: str
    expires_at: float


class RelyingParty:
    def __init__(
        self, issuers: Issuers, issuer: Issuer, proxy: Proxy | None, redirect_uri: str
    ) -> None:
        assert issuer.sign_in
        self._issuers, self._issuer, self._client = issuers, issuer, issuer.sign_in
        self._proxy, self._redirect_uri = proxy, redirect_uri

    async def start(self, wanted: str, seconds: float) -> tuple[str, Attempt]:
        """With the URL to send the browser to."""
        state, nonce, verifier = generate_token(32), generate_token(32), generate_token(64)
        scopes = (word for scope in self._client.spec.scope for word in scope.split())
        url = prepare_grant_uri(
            _endpoint(await self._issuers.metadata(self._issuer), "authorization_endpoint"),
            self._client.client_id.render(),
            "code",
            self._redirect_uri,
            list(dict.fromkeys(["openid", *scopes])),
            state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
        )
        return url, Attempt(state, nonce, verifier, wanted, time.time() + seconds)

    async def finish(self, attempt: Attempt, response: Mapping[str, str]) -> dict[str, Any]:
        """The person's claims. The caller has found `attempt` by the response's `state`."""
        metadata, name = await self._issuers.metadata(self._issuer), self._issuer.spec.issuer
        if "code" not in response:
            error = response.get("error")
            raise failed(f"the issuer answered {error if error in _ERRORS else 'with no code'}")
        names_itself = metadata.get("authorization_response_iss_parameter_supported") is True
        if response.get("iss", None if names_itself else name) != name:
            raise failed("the answer is another issuer's")
        tokens = await self._redeem(
            _endpoint(metadata, "token_endpoint"), attempt, response["code"]
        )
        id_token, access_token = tokens.get("id_token"), tokens.get("access_token")
        if not (isinstance(id_token, str) and _fits_a_header(access_token)):
            raise failed("the issuer gave no ID token, or no access token")
        claims = await self._verified(id_token, access_token, attempt)
        if not (self._client.spec.userinfo and "userinfo_endpoint" in metadata):
            return claims
        url = _endpoint(metadata, "userinfo_endpoint")
        more = await self._fetch("UserInfo", url, {"Authorization": f"Bearer {access_token}"})
        if more.get("sub") != claims["sub"]:
            raise failed("UserInfo is about another person")
        return more | claims

    async def _redeem(self, url: str, attempt: Attempt, code: str) -> dict[str, Json]:
        client, in_body = self._client, self._client.spec.send_secret_in == "body"
        secret = client.client_secret.render() if client.client_secret else None
        method = "client_secret_post" if in_body else "client_secret_basic"
        body = prepare_token_request(
            "authorization_code", "", self._redirect_uri, code=code, code_verifier=attempt.verifier
        )
        auth = ClientAuth(client.client_id.render(), secret, method if secret else "none")
        _, headers, body = auth.prepare("POST", url, {}, body)
        return await self._fetch("token", url, headers, dict(parse_qsl(body)))

    async def _verified(self, id_token: str, access_token: str, attempt: Attempt) -> dict[str, Any]:
        client_id = self._client.client_id.render()
        expected = {"nonce": attempt.nonce, "client_id": client_id, "access_token": access_token}
        try:
            claims = await self._issuers.verify(id_token, self._issuer, client_id)
            header = jwt.get_unverified_header(id_token)
            CodeIDToken(claims, header, params=expected).validate(leeway=CLOCK_SKEW_S)
        except jwt.PyJWTError as error:
            raise failed(f"the ID token is not valid ({type(error).__name__})") from None
        except JoseError as error:
            raise failed(f"the ID token is not valid ({error.description})") from None
        return claims

    async def _fetch(
        self, what: str, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> dict[str, Json]:
        try:
            return await fetch_object(
                url, {**_JSON, **headers}, self._issuer.tls, self._proxy, form
            )
        except Unavailable as error:
            if isinstance(error, Refused) and error.status < 500:
                raise failed(f"the issuer's {what} endpoint answered {error.status}") from None
            raise Unavailable(f"the issuer's {what} endpoint failed: {error}") from None


def _endpoint(metadata: Mapping[str, Json], name: str) -> str:
    url = metadata.get(name)
    if not (isinstance(url, str) and url.startswith(("https://", "http://")) and is_private(url)):
        raise Unavailable(f"the issuer's discovery document has no https {name}")
    return url


def _fits_a_header(token: object) -> TypeGuard[str]:
    return isinstance(token, str) and token.isascii() and token.isprintable()


def failed(reason: str) -> Refusal:
    return Refusal(Code.ERR701, "The sign-in failed.", reason=reason)
