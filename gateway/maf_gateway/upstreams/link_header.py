"""Reads a Link header (RFC 8288)."""

from __future__ import annotations

import re

# Each character can be matched in one way, so the time is linear.
_LINK = re.compile(r'[\s,]*+<([^>]*+)>((?:[^",]|"(?:[^"\\]|\\.)*+")*+)')
_PARAMETER = re.compile(r';\s*+([^\s=;]*+)\s*+(?:=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^;]*+)))?')


def split_links(header: str) -> list[tuple[str, str]]:
    """Each link's URL, and the parameters that follow it. Raises ValueError."""
    links, at = [], 0
    while found := _LINK.match(header, at):
        links.append((found[1].strip(), found[2].rstrip()))
        at = found.end()
    if header[at:].strip(", \t"):
        raise ValueError("not a list of links")
    return links


def relations(parameters: str) -> list[str]:
    for name, quoted, bare in _PARAMETER.findall(parameters):
        if name.lower() == "rel":
            return str(quoted or bare).lower().split()
    return []
