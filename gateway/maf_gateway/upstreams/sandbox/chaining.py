"""Passes a sandbox's plain request to the outbound proxy, which reaches more hosts than it may."""

from __future__ import annotations

import re

from yarl import URL

from maf_gateway.outbound.proxy import Address
from maf_gateway.outbound.tunnels import END, head_for

_START = re.compile(rb"([A-Z-]+) (/[!-~]*) (HTTP/1\.[01])")
_FIELD = re.compile(rb"([!#$%&'*+.^_`|~0-9A-Za-z-]+):([^\r\n\0]*)")


def forwarded(url: URL, head: bytes, proxy: Address) -> tuple[bytes, int]:
    """The head for the proxy, and how many bytes of body may follow it.

    Raises ValueError unless the request's end is certain, since what follows it could name any
    host. A request that the proxy would answer with its own headers would show the password.
    """
    first, *lines = head.removesuffix(END).split(b"\r\n")
    start, lengths = _START.fullmatch(first), []
    if not start or start[1] == b"TRACE":
        raise ValueError
    for line in lines:
        field = _FIELD.fullmatch(line)
        if not field or field[1].lower() in (b"max-forwards", b"transfer-encoding", b"upgrade"):
            raise ValueError
        if field[1].lower() == b"content-length":
            lengths.append(field[2].strip())
    if len(lengths) > 1 or not all(map(bytes.isdigit, lengths)):
        raise ValueError
    target = f"http://{url.host_port_subcomponent}".encode() + start[2]
    first = b" ".join([start[1], target, start[3]])
    return head_for(b"\r\n".join([first, *lines]), proxy), int(lengths[0]) if lengths else 0
