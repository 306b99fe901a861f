"""What came of sending a call to a tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any

import msgspec

from maf_gateway.media import JSON
from maf_gateway.upstreams.layout import Layout

Progress = Callable[[dict[str, float]], Awaitable[object]]
"""Takes how far a running tool has got, as `progress` and perhaps `total`."""

# These are answered before a request is acted on. A 408 or a 503 is also sent by proxies and
# servers that gave up on a request which was under way.
_DECLINED = (401, 425, 429)
_REDIRECTS = (301, 302, 303, 307, 308)


class TransportError(StrEnum):
    UNREACHABLE = "unreachable"
    """Nothing was sent."""
    BUSY = "busy"
    """The call never got a sandbox or a connection."""
    CHANGED = "changed"
    """Nothing was sent, since the tool is no longer the one that policy pins."""
    ABORTED = "aborted"
    """A local tool was stopped, and nothing that it did was kept."""
    TIMEOUT = "timeout"
    CUT_OFF = "cut_off"
    """The request may have arrived, and the connection then failed."""
    CANCELLED = "cancelled"
    """The request may have arrived, and its caller then cancelled it."""
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    UNREADABLE = "unreadable"
    BINARY = "binary"
    """The whole result is binary data, of a type that policy does not allow."""
    ERASED = "erased"
    """The result was stored for a replay, and an operator has since erased it."""


class Link(msgspec.Struct, frozen=True):
    """A URL in a reply's header."""

    header: str
    url: str
    """With an `origin`, its path and query there. Otherwise it is as the tool wrote it."""
    parameters: str = ""
    origin: str | None = None
    """That of the tools to which it leads."""
    method: str = "GET"


class ReplyHead(msgspec.Struct, frozen=True):
    """The reply headers that policy allows, free of the gateway's credentials but not masked."""

    fields: dict[str, str]
    links: list[Link]
    omitted: list[str]

    def within(self, is_allowed: Callable[[str], bool]) -> ReplyHead:
        """Policy may have narrowed since a replayed answer was stored."""
        return ReplyHead(
            {name: value for name, value in self.fields.items() if is_allowed(name)},
            [link for link in self.links if is_allowed(link.header)],
            list(filter(is_allowed, self.omitted)),
        )


class Answer(msgspec.Struct, frozen=True):
    status: int = 0
    body: bytes = b"null"
    """JSON that is free of the gateway's credentials, but not yet masked."""
    error: TransportError | None = msgspec.field(default=None, name="mishap")
    """Stored claims hold it under its released name."""
    value: Any = msgspec.UNSET
    """The body, decoded, where that is already at hand. It is not stored."""
    resolved: bool = False
    """An operator said that the call happened. The tool's own answer was lost."""
    media_type: str = JSON
    """As the tool sent it. The body is JSON all the same: see `Decoder`."""
    retry_after: int | None = None
    has_echo: bool = False
    """A credential was removed from it."""
    cause: str | None = None
    """Why there is no answer, in the gateway's own words."""
    layout: Layout | None = None
    head: ReplyHead | None = None
    is_final: bool = False
    """A 3xx that asks for no further request: a 304, or the 303 that ends a write."""

    @property
    def succeeded(self) -> bool:
        return self.status // 100 == 2 or self.is_final

    @property
    def is_redirect(self) -> bool:
        return self.status in _REDIRECTS and not self.is_final

    @property
    def failed(self) -> bool:
        """True when the tool neither did what was asked, nor refused it."""
        is_answered = self.status // 100 in (2, 4) or self.is_final
        return not is_answered and self.error not in (TransportError.BUSY, TransportError.CANCELLED)

    @property
    def was_sent(self) -> bool:
        return self.error not in (
            TransportError.UNREACHABLE,
            TransportError.BUSY,
            TransportError.CHANGED,
        )

    @property
    def left_no_trace(self) -> bool:
        return not self.was_sent or self.error is TransportError.ABORTED or self.status in _DECLINED

    def may_run_again(self, idempotent: bool) -> bool:
        """True if the call did not succeed, and sending it again cannot have a second effect."""
        is_unfinished = self.failed or self.in_doubt or self.status == 408
        return self.left_no_trace or (idempotent and is_unfinished)

    @property
    def in_doubt(self) -> bool:
        return self.error in (
            TransportError.TIMEOUT,
            TransportError.CUT_OFF,
            TransportError.CANCELLED,
        )
