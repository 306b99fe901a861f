"""The W3C `traceparent` header."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

_HEADER = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})"
    r"(?P<parent>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


class TraceParent(NamedTuple):
    trace_id: str
    parent_id: str | None
    flags: str

    @classmethod
    def parse(cls, header: str | None) -> TraceParent | None:
        """A header that is not valid is ignored, as the standard asks."""
        match = _HEADER.fullmatch(header) if header else None
        if not match or (match["version"] == "00" and match["more"]):
            return None
        return cls(match["trace"], match["parent"], match["flags"])

    @classmethod
    def new(cls) -> TraceParent:
        return cls(os.urandom(16).hex(), None, "01")

    def within(self, call_id: str) -> TraceParent:
        return self._replace(parent_id=span_id(call_id))

    def child(self, call_id: str) -> str:
        return f"00-{self.trace_id}-{span_id(call_id)}-{self.flags}"


def span_id(call_id: str) -> str:
    return call_id[:16]
