"""A reader that follows the audit feed on any replica, while the faults are injected."""

from __future__ import annotations

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from testbed.chaos.deployment import Deployment

_POLL_S = 0.02
_PATIENCE_S = 120

RecordId = tuple[str, int, str]


def record_id(record: dict[str, Any]) -> RecordId:
    """A failover can lose a record, and its place in the chain then goes to another."""
    return record["chain"], record["seq"], record["call_id"]


@dataclass
class Follower:
    deployment: Deployment
    http: aiohttp.ClientSession
    token: str
    rng: random.Random
    seen: list[RecordId] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    _cursor: str = ""

    async def follow(self) -> None:
        while True:
            await self._poll()
            await asyncio.sleep(_POLL_S)

    async def catch_up(self) -> None:
        self.counts["records_read_during_traffic"] = len(self.seen)
        async with asyncio.timeout(_PATIENCE_S):
            while await self._poll() != 0:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
        self.counts["records"] = len(self.seen)

    def violations(self, in_ledger: Sequence[RecordId]) -> dict[str, int]:
        """`in_ledger` is in the ledger's order."""
        seen, stored = set(self.seen), set(in_ledger)
        both = [record for record in in_ledger if record in seen]
        read = [record for record in dict.fromkeys(self.seen) if record in stored]
        return {
            "feed_missed": len(stored - seen),
            "feed_twice": len(self.seen) - len(seen),
            "feed_not_in_audit": len(seen - stored),
            "feed_out_of_order": sum(a != b for a, b in zip(both, read, strict=True)),
            "feed_gaps_reported": self.counts["gaps"],
        }

    async def _poll(self) -> int | None:
        """How many records it got. None if it must ask again."""
        url = self.rng.choice(self.deployment.gateways).admin_url + "/admin/audit/feed"
        query = {"after": self._cursor, "limit": "1000"}
        headers = {"Authorization": f"Bearer {self.token}"}
        self.counts["polls"] += 1
        try:
            async with self.http.get(url, params=query, headers=headers) as response:
                page = await response.json()
        except aiohttp.ClientError:
            page = {}
        self._cursor = page.get("next", self._cursor)
        if "records" not in page:
            self.counts["gaps" if "gap" in page else "failed_polls"] += 1
            return None
        self.seen += map(record_id, page["records"])
        return len(page["records"])
