"""The headers that the gateway obtains for a request: an OAuth token, and a user's assertion."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.echoes import Echoes
from maf_gateway.upstreams.oauth import AccessTokens, NoToken, Subject
from maf_gateway.upstreams.on_behalf_of import Assertions
from maf_gateway.upstreams.request import Request


class Authorization(NamedTuple):
    headers: dict[str, str]
    forget: Callable[[], None] | None
    """For when the upstream has refused the token."""


class Authorizer:
    def __init__(self, echoes: Echoes) -> None:
        self._echoes, self._tokens, self._assertions = echoes, AccessTokens(), Assertions()

    async def of(self, policy: Policy, request: Request) -> Authorization:
        """Raises NoToken. What acts for a user is never sent as the gateway itself."""
        endpoint, user = request.endpoint, request.on_behalf_of
        client, spec = endpoint.oauth, endpoint.user_assertion
        headers, forget, subject, for_user = {}, None, None, []
        if endpoint.acts_for_user:
            if user is None or user.is_revoked():
                raise NoToken("there is no user to act for", is_refused=True)
            if spec:
                for_user.append(assertion := self._assertions.get(spec, user))
            if client and client.exchanges_assertion:
                assert spec
                key = (user.key, user.agent, spec.issuer, spec.audience, *spec.claims)
                subject = Subject(key, assertion, user.is_revoked)
            elif spec:
                is_bearer = spec.header.lower() == "authorization"
                headers[spec.header] = f"Bearer {assertion}" if is_bearer else assertion
            if client and client.exchanges_user_token:
                if user.token is None:
                    raise NoToken("the user's own token is missing", is_refused=True)
                subject = Subject((user.key,), user.token, user.is_revoked)
        if client:
            resource = str(request.url.with_query(None)) if request.names_resource else None
            tls, proxy = endpoint.tls, policy.outbound_proxy
            token, forget = await self._tokens.get(client, tls, proxy, resource, subject)
            headers["Authorization"] = f"Bearer {token}"
            for_user += [token] if subject else []
        if for_user:
            self._echoes.note_user_tokens(for_user)
        return Authorization(headers, forget)
