"""What a session needs of its connection to an MCP server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping

from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer


class Transport(ABC):
    is_open: bool
    is_one_stream = False
    """All requests share one connection, so none can be cancelled by closing it."""
    on_message: Callable[[Json, int | None], Awaitable[None]]
    """Gets what is no awaited reply, and the id of the request on whose own stream it came."""

    @abstractmethod
    async def send(
        self,
        policy: Policy,
        tool: Tool,
        message: Json,
        headers: Mapping[str, str],
        extra_s: float = 0,
    ) -> Answer:
        """Sends a message once, and gives its reply within `tool`'s limits and `extra_s` more."""

    @abstractmethod
    def post(self, message: Json) -> None:
        """Sends a reply or a notification without waiting, unless the server takes no more."""

    @abstractmethod
    async def begin(self, policy: Policy, server: Tool, version: str, ready: Json) -> None:
        """Ends the handshake of an older revision with the notification `ready`."""

    @abstractmethod
    async def close(self) -> None: ...
