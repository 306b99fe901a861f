"""Sessions with the MCP servers that act for a user: one for each user and agent, never shared."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass

from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.on_behalf_of import OnBehalfOf

# Each may keep a stream open, and together they must leave connections for handshakes.
SESSIONS_A_SERVER = 256
IDLE_S = 300


@dataclass
class _Entry:
    upstream: McpUpstream
    running: int = 0
    used_at: float = 0


class UserSessions:
    def __init__(self, new_upstream: Callable[[], McpUpstream]) -> None:
        self._new_upstream = new_upstream
        self._by_server: defaultdict[str, dict[tuple[str, str], _Entry]] = defaultdict(dict)
        self._closing: set[asyncio.Task[None]] = set()

    async def run(
        self,
        policy: Policy,
        server: str,
        user: OnBehalfOf,
        work: Callable[[McpUpstream], Awaitable[Answer]],
    ) -> Answer:
        entries = self._by_server[policy.mcp_servers[server].definition]
        if (entry := entries.get(key := (user.key, user.agent))) is None:
            if len(entries) >= SESSIONS_A_SERVER:
                if not (idle := [name for name, one in entries.items() if not one.running]):
                    return Answer(error=TransportError.BUSY)
                self._end(entries.pop(min(idle, key=lambda name: entries[name].used_at)))
            entry = entries[key] = _Entry(self._new_upstream())
        # The newest tokens serve for the session's own requests too.
        entry.upstream.starter.on_behalf_of = user
        entry.running += 1
        try:
            return await work(entry.upstream)
        finally:
            entry.running -= 1
            entry.used_at = time.monotonic()

    async def retire_unused(self, policy: Policy) -> None:
        in_use = {server.definition for server in policy.mcp_servers.values()}
        for definition, entries in self._by_server.items():
            for key, entry in list(entries.items()):
                user = entry.upstream.starter.on_behalf_of
                is_over = time.monotonic() - entry.used_at > IDLE_S or definition not in in_use
                if not entry.running and (is_over or (user and user.is_revoked())):
                    self._end(entries.pop(key))

    async def close(self) -> None:
        for entries in self._by_server.values():
            while entries:
                self._end(entries.popitem()[1])
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _end(self, entry: _Entry) -> None:
        task = asyncio.create_task(entry.upstream.close(), context=Context())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
