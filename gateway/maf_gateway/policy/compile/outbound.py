"""Compiles the `outbound_proxy` section."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import unquote

from maf_gateway.errors import Unavailable
from maf_gateway.outbound.no_proxy import Exemption, parse_exemptions
from maf_gateway.outbound.proxy import Address, Proxy, parse_address
from maf_gateway.policy.compile.credentials import (
    REFERENCE,
    Credential,
    RotatingCredential,
    Template,
    compile_template,
)
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import OutboundProxySpec


class OutboundProxy(Proxy):
    def __init__(self, url: Template | None, exemptions: list[Exemption]) -> None:
        """Raises ValueError for a URL that is not valid. With none, every request fails."""
        super().__init__(self._read, exemptions)
        self._url = url
        self._header = RotatingCredential("outbound_proxy.header")
        self._secret = RotatingCredential("outbound_proxy.secret")
        self.credentials: list[Credential] = [self._header, self._secret]
        if url and (secret := self._read().secret):
            self.credentials += (c for c in url.credentials() if secret in unquote(c.read()))

    def _read(self) -> Address:
        if self._url is None:
            raise Unavailable("a reference is not resolved")
        address = parse_address(self._url.render())
        if address.authorization:
            self._header.update(address.authorization)
            self._secret.update(address.secret)
        return address


def compile_proxy(written: OutboundProxySpec, place: Place, resolve: bool) -> OutboundProxy:
    if not resolve:
        # `test` and `explain` ask custom checks through it, where its secrets are available.
        proxy = compile_proxy(written, trial := replace(place, errors=[]), resolve=True)
        if not trial.errors:
            return proxy
    exemptions = []
    for index, text in enumerate(written.except_):
        here = place / "except" / index
        listed = compile_template(text, here, resolve=resolve).render()
        try:
            exemptions += parse_exemptions(REFERENCE.sub("unset", listed))
        except ValueError as error:
            here.error(f"'except' has an entry that is not valid; {error}")
    url = compile_template(written.url, place / "url", resolve=resolve)
    # A reference that is not resolved may stand for any part of the URL.
    if not any(isinstance(part, str) and REFERENCE.search(part) for part in url.parts):
        try:
            return OutboundProxy(url, exemptions)
        except ValueError as error:
            (place / "url").error(str(error))
    return OutboundProxy(None, exemptions)
