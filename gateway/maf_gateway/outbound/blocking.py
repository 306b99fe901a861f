"""A `requests` session for the OTLP exporter, which sends from a thread of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from yarl import URL

from maf_gateway.outbound.proxy import Address, Proxy


def open_session(proxy: Callable[[], Proxy | None]) -> requests.Session:
    """`proxy` gives that of the policy in force."""
    session, adapter = requests.Session(), _Adapter(proxy)
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    return session


class _Adapter(HTTPAdapter):
    def __init__(self, proxy: Callable[[], Proxy | None]) -> None:
        super().__init__()
        self._proxy = proxy
        self._address: Address | None = None

    def send(
        self, request: requests.PreparedRequest, *args: Any, **options: Any
    ) -> requests.Response:
        proxy = self._proxy()
        address = proxy.address_for(URL(str(request.url))) if proxy else None
        if address != self._address:
            # A pool keeps the headers that it was made with.
            self.close()
            self.proxy_manager.clear()
            self._address = address
        if address and address.authorization:
            # Some proxies remove that header from a connection's first request alone.
            request.headers["Connection"] = "close"
        # These replace the proxies that `requests` has read from the environment.
        options["proxies"] = {"all": str(address.url)} if address else {}
        return super().send(request, *args, **options)

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return self._address.headers if self._address else {}
