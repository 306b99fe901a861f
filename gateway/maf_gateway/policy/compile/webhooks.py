"""Compiles the `webhooks` section."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from maf_gateway.policy.compile.credentials import (
    REFERENCE,
    Credential,
    FixedCredential,
    Template,
    compile_template,
    secrets_among,
)
from maf_gateway.policy.compile.endpoints import (
    SHORTEST_SECRET_IN_URL,
    compile_headers,
    split_address,
)
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import Event, WebhookSpec

_SHORTEST_KEY = 16
_OWN_HEADERS = ("content-type", "webhook-id", "webhook-signature", "webhook-timestamp")
_MAKE_ONE = 'make one with: echo "whsec_$(openssl rand -base64 32)"'


@dataclass(frozen=True, slots=True, repr=False)
class Webhook:
    spec: WebhookSpec
    url: Template
    secret: Template | None
    headers: Mapping[str, Template]
    credentials: tuple[Credential, ...]

    def wants(self, event: Event) -> bool:
        return self.spec.events is None or event in self.spec.events


def compile_webhook(written: WebhookSpec, place: Place, resolve: bool) -> Webhook:
    url = compile_template(written.url.strip(), place / "url", resolve=resolve)
    split_address(url.render(), place / "url")
    headers = compile_headers(written.headers, place / "headers", resolve, _OWN_HEADERS)
    credentials = (*_secrets_in(url), *secrets_among(headers.items()))
    if written.secret is None:
        # Slack checks no signature: its URL is the credential.
        if written.format != "slack" and not headers:
            place.error(
                f"'secret' is required, unless 'headers' authenticate deliveries; {_MAKE_ONE}"
            )
        return Webhook(written, url, None, headers, (*credentials, FixedCredential(url.render())))
    secret = compile_template(written.secret, place / "secret", resolve=resolve)
    if not REFERENCE.search(text := secret.render()) and not _is_key(text):
        (place / "secret").error(
            f"a secret is {_SHORTEST_KEY} or more bytes in base64; {_MAKE_ONE}"
        )
    return Webhook(
        written, url, secret, headers, (*credentials, *secrets_among([("secret", secret)]))
    )


def _secrets_in(url: Template) -> list[Credential]:
    """A reference that only starts the URL is a server's address, which results may well hold."""
    later = Template(url.parts[1:] or url.parts).credentials()
    return [part for part in later if len(part.read()) >= SHORTEST_SECRET_IN_URL]


def _is_key(text: str) -> bool:
    encoded = text.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return False
    return len(key) >= _SHORTEST_KEY
