"""The W3C `traceparent` header."""

from __future__ import annotations

import re
from typing import NamedTuple

_HEADER = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})"
    r"(?P<parent>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


class TraceParent(NamedTuple):
    trace_id: str
    parent_id: str
    flags: str

    @classmethod
    def parse(cls, header: str | None) -> TraceParent | None:
        """A header that is not valid is ignored, as the standard asks."""
        match = _HEADER.fullmatch(header) if header else None
        if not match or (match["version"] == "00" and match["more"]):
            return None
        return cls(match["trace"], match["parent"], match["flags"])

    def child(self, call_id: str) -> str:
        return f"00-{self.trace_id}-{call_id[:16]}-{self.flags}"
