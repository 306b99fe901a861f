"""Clients that retry as real ones do, on any replica, and sometimes twice at once."""

from __future__ import annotations

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from maf_gateway.tokens import Tokens
from testbed.chaos.fleet import Fleet

_PATIENCE_S = 120
_TWICE_AT_ONCE = 0.1


@dataclass
class Clients:
    fleet: Fleet
    http: aiohttp.ClientSession
    tokens: Tokens
    chance: random.Random
    acknowledged: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The tool and number of each call that was answered with 200, by call id."""
    outcomes: Counter[str] = field(default_factory=Counter)

    async def write(self, number: int) -> None:
        copies = 1 + (self.chance.random() < _TWICE_AT_ONCE)
        replies = await asyncio.gather(*(self._call("pay", number) for _ in range(copies)))
        if replies[0].get("code") == "ERR734":
            replies[0] = await self._call("pay", number)
        self.outcomes[replies[0].get("code", "ok")] += 1

    async def _call(self, tool: str, number: int) -> dict[str, Any]:
        headers = {"Idempotency-Key": f"key-{number}", "MAF-Task-Id": f"task-{number // 10}"}
        token = self.tokens.for_agent("bot", 600)
        reply, call_id = await self._send(f"/v1/tools/{tool}", token, {"n": number}, headers)
        if "code" not in reply:
            self.acknowledged[call_id] = (tool, number)
        return reply

    async def _send(
        self, path: str, token: str, body: Any, headers: dict[str, str]
    ) -> tuple[dict[str, Any], str]:
        headers = headers | {"Authorization": f"Bearer {token}"}
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                gateway = self.chance.choice(self.fleet.gateways)
                url = (gateway.admin_url if path.startswith("/admin") else gateway.url) + path
                try:
                    async with self.http.post(url, json=body, headers=headers) as response:
                        reply = await response.json()
                    if reply.get("disposition") != "retry":
                        return reply, response.headers["MAF-Call-Id"]
                except aiohttp.ClientError:
                    pass
                self.outcomes["retries"] += 1
                await asyncio.sleep(self.chance.random() * 0.2)
