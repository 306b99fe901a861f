"""The outbound proxy: where it is, and which requests go through it."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote, unquote_to_bytes

from yarl import URL

from maf_gateway.errors import Unavailable
from maf_gateway.outbound.no_proxy import Exemption, is_loopback

# The last `@` ends the password, which so needs no escaping when it comes from a reference.
_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+]*)://)?(?:(.*)@)?([^\s/?#@]+)/?")


class ProxyFailed(Unavailable):
    """The request did not get past the proxy, so nothing was sent to its host."""

    @classmethod
    def refused(cls, status: int) -> ProxyFailed:
        hint = "; check the user and password in outbound_proxy.url" * (status in (401, 407))
        return cls(f"the outbound proxy answered {status}{hint}")

    @classmethod
    def unreachable(cls) -> ProxyFailed:
        return cls("the outbound proxy is down, or did not answer")


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    url: URL
    """Without the user and password, so that no library's error can quote them."""
    authorization: str | None
    secret: str
    """The password, or a user that stands alone and so is a token."""

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": self.authorization} if self.authorization else {}


@lru_cache(maxsize=16)
def parse_address(text: str) -> Address:
    """Raises ValueError, with a message that does not quote the text."""
    parts = _URL.fullmatch(text.strip())
    if not parts or (scheme := (parts[1] or "http").lower()) not in ("http", "https"):
        raise ValueError("write http://HOST:PORT or https://HOST:PORT, with any USER:PASSWORD@")
    try:
        url = URL(f"{scheme}://{parts[3]}").origin()
    except ValueError:
        raise ValueError("the proxy's host or port is not valid") from None
    if not parts[2]:
        return Address(url, None, "")
    user, _, password = parts[2].partition(":")
    pair = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return Address(url, f"Basic {pair}", unquote(password or user))


class Proxy:
    def __init__(self, address: Callable[[], Address], exemptions: Sequence[Exemption]) -> None:
        """`address` is asked for each request, since a password in a file can change."""
        self.address = address

        @lru_cache(maxsize=1024)
        def classify(host: str, port: int | None) -> tuple[bool, bool]:
            return any(entry.covers(host, port) for entry in exemptions), is_loopback(host)

        self._classify = classify

    def address_for(self, url: URL) -> Address | None:
        """None if the URL is reached directly. Raises ProxyFailed."""
        is_exempt, is_local = self._classify(url.raw_host or "", url.port)
        if is_exempt:
            return None
        try:
            address = self.address()
        except (Unavailable, ValueError):
            raise ProxyFailed("a reference in outbound_proxy.url gives no valid URL") from None
        # To a proxy elsewhere, loopback is its own machine. Keys and secrets, which may travel to
        # loopback without TLS, would also cross the network.
        return None if is_local and not is_loopback(address.url.raw_host or "") else address
