"""What the runs of one task share: its ids, a gateway client for each agent, and hop limits."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from maf.agent.gateway_client import GatewayClient, unverified_claims
from maf.agent.profile import Profile
from maf.agent.runtime import Resources
from maf.contracts import Json, Listener
from maf.errors import ConfigError, Halt
from maf.settings import MAX_HOPS

Path = tuple[str, ...]
"""The agents that the work has passed through, in order."""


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
    """The user's request, until it is sent to the gateway. It never holds model output."""
    user: str | None = None
    user_claims: dict[str, Json] = field(default_factory=dict)
    user_token: str | None = None
    """It is never stored, so whoever resumes a run gives it again."""
    max_hops: int = MAX_HOPS
    max_iterations: int | None = None
    on_hand_off: Callable[[str, Path, str | None], Awaitable[None]] | None = None
    throttle: Callable[[], Awaitable[None]] | None = None
    sessions: list[tuple[str, str]] = field(default_factory=list)
    _clients: dict[str, GatewayClient] = field(default_factory=dict)
    _clients_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def wait_s(self) -> float:
        return max(self.wait_until - time.monotonic(), 0)

    def own_client(self, token: str | None = None) -> GatewayClient:
        client = self.resources.gateway(token)
        return replace(
            client, task_id=self.task_id, trace_id=self.trace_id, user_token=self.user_token
        )

    async def require_orchestrator(self) -> None:
        if await self.own_client().is_agent():
            raise ConfigError("unmask needs an orchestrator's token, and this one is an agent's.")

    async def client_for(self, agent: Profile) -> GatewayClient:
        async with self._clients_lock:
            if agent.name not in self._clients:
                client = replace(self.own_client(agent.token), on_failure=agent.on_failure)
                claims = unverified_claims(client.token)
                if not await client.is_agent():
                    client = await client.as_agent(agent.name, self.request, self._stated_user)
                    self.request = None
                elif (
                    claims.get("aud") == "maf:agent"
                    and claims.get("sub") != agent.name
                    and self.is_shared
                ):
                    # With a shared token, a hand-off masked for one agent would be shown to
                    # another.
                    raise ConfigError(
                        f"The token is not {agent.name}'s. "
                        "Give each agent its own, or use an orchestrator's."
                    )
                self._clients[agent.name] = client
        return self._clients[agent.name]

    async def state_writes(self, agent: Profile, writes: Sequence[str]) -> None:
        client = replace(self.own_client(agent.token), on_failure=agent.on_failure)
        await client.as_agent(agent.name, None, self._stated_user, writes)

    @property
    def _stated_user(self) -> Json:
        return self.user and {"id": self.user, "claims": self.user_claims}

    async def count_hop(self, step_id: str, path: Path, message: str | None) -> None:
        if len(path) - 1 > self.max_hops:
            raise Halt("MAX_HOPS", f"The work would pass {self.max_hops} hops: {' → '.join(path)}.")
        if self.on_hand_off:
            await self.on_hand_off(step_id, path, message)

    async def hand_off(self, sender: Profile, reader: Profile, /, **envelope: Json) -> Json:
        """Send a message through the gateway, and return its payload as masked for the reader."""
        message = envelope | {"target": reader.name}
        return (await (await self.client_for(sender)).hand_off(message))["payload"]
