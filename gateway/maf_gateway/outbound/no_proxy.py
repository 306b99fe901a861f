"""The hosts that are reached without the proxy, written as in `NO_PROXY`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from yarl import URL

_ENTRY = re.compile(r"(?:\[([^\[\]]+)\]|([^:]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"(\*?\.)?((?:[\w-]+\.)*[\w-]+)\.?")
_FORMS = "write a host, .suffix, host:port, or a range such as 10.0.0.0/8"


@dataclass(frozen=True, slots=True)
class Exemption:
    hosts: IPv4Network | IPv6Network | str
    """A name covers its subdomains. With a leading dot it covers those alone, and `*` is all."""
    port: int | None

    def covers(self, host: str, port: int | None) -> bool:
        if self.port not in (None, port):
            return False
        address = _address(host)
        if not isinstance(self.hosts, str):
            return address is not None and address in self.hosts
        name, suffix = host.lower().rstrip("."), "." + self.hosts.lstrip(".")
        return self.hosts == "*" or (not address and (name == self.hosts or name.endswith(suffix)))


def parse_exemptions(text: str) -> list[Exemption]:
    """Raises ValueError, with a message that does not quote the text."""
    return [_exemption(entry) for entry in re.findall(r"[^\s,;]+", text.lower())]


def is_loopback(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def _exemption(entry: str) -> Exemption:
    # An IPv6 address needs brackets only before a port.
    parts = _ENTRY.fullmatch(entry)
    host, port = (parts[1] or parts[2], parts[3]) if parts else (entry, None)
    number = int(port) if port else None
    if number is not None and not 0 < number < 2**16:
        raise ValueError("a port is a number from 1 to 65535")
    try:
        if host == "*":
            return Exemption(host, number)
        if (name := _NAME.fullmatch(host)) and not name[2].rpartition(".")[2].isdigit():
            ascii_name = str(URL.build(host=name[2]).raw_host)
            return Exemption("." * (name[1] == "*.") + ascii_name, number)
        return Exemption(ip_network(host, strict=False), number)
    except ValueError:
        raise ValueError(_FORMS) from None


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
