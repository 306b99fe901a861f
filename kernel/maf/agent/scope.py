"""The task that runs belong to: its ids, each agent's way to the gateway, and its hand-offs."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from maf.agent.gateway_client import GatewayClient, claims_of
from maf.agent.profile import Profile
from maf.agent.runtime import Resources
from maf.contracts import Json
from maf.errors import ConfigError, Halt
from maf.settings import MAX_HOPS
from maf.traces.recorder import Listener

Path = tuple[str, ...]
"""The agents that work has passed through, in order."""


def new_id() -> str:
    return os.urandom(16).hex()


@dataclass(repr=False)
class Scope:
    resources: Resources
    task_id: str
    trace_id: str
    listener: Listener | None = None
    wait_until: float = 0
    is_shared: bool = False
    request: Json = None
    """The user's own words, until the gateway has them. Never anything that a model wrote."""
    max_hops: int = MAX_HOPS
    max_iterations: int | None = None
    on_hand_off: Callable[[str, Path, str | None], Awaitable[None]] | None = None
    pace: Callable[[], Awaitable[None]] | None = None
    sessions: list[tuple[str, str]] = field(default_factory=list)
    _clients: dict[str, GatewayClient] = field(default_factory=dict)
    _joining: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def wait_s(self) -> float:
        return max(self.wait_until - time.monotonic(), 0)

    def own_client(self, token: str | None = None) -> GatewayClient:
        return replace(self.resources.gateway(token), task_id=self.task_id, trace_id=self.trace_id)

    async def client_of(self, agent: Profile) -> GatewayClient:
        async with self._joining:
            if agent.name not in self._clients:
                client = replace(self.own_client(agent.token), patience=agent.on_failure)
                claims = claims_of(client.token)
                if not await client.is_agent():
                    client = await client.as_agent(agent.name, self.request)
                    self.request = None
                elif (
                    claims.get("aud") == "maf:agent"
                    and claims.get("sub") != agent.name
                    and self.is_shared
                ):
                    # One token for two agents would mask a hand-off for one, and show it to both.
                    raise ConfigError(
                        f"The token is not {agent.name}'s. "
                        "Give each agent its own, or use an orchestrator's."
                    )
                self._clients[agent.name] = client
        return self._clients[agent.name]

    async def take_hop(self, place: str, path: Path, message: str | None) -> None:
        if len(path) - 1 > self.max_hops:
            raise Halt("MAX_HOPS", f"The work would pass {self.max_hops} hops: {' → '.join(path)}.")
        if self.on_hand_off:
            await self.on_hand_off(place, path, message)

    async def hand_off(self, sender: Profile, reader: Profile, /, **envelope: Json) -> Json:
        """The payload, as the gateway lets the reader see it."""
        message = envelope | {"target": reader.name}
        return (await (await self.client_of(sender)).hand_off(message))["payload"]
