"""Approvals in a simulation, where a call that cannot be judged may have joined the queue."""

from __future__ import annotations

from collections import defaultdict, deque

from maf_gateway.environment import Environment
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.simulation.stores import EARLIER, Doubts
from maf_gateway.state.approvals import Approvals, Queue


class UnsureApprovals(Approvals):
    def __init__(self, env: Environment, doubts: Doubts) -> None:
        super().__init__(env.stores, env.tasks, env.revocations)
        self._doubts = doubts
        self._unsure_until: dict[str, deque[float]] = defaultdict(deque)

    async def may_be_pending(self, policy: Policy, owner: str) -> None:
        until = self._clock.time() + policy.approvals.ttl_s
        self._unsure_until[(await self.queue_of(owner)).key].append(until)

    async def with_room(self, policy: Policy, queue: Queue) -> Queue | None:
        unsure = self._unsure_until[queue.key]
        while unsure and unsure[0] < self._clock.time():
            unsure.popleft()
        if unsure:
            statuses = list((await self.statuses(policy, queue.ids)).values())
            if statuses.count("pending") + len(unsure) >= policy.approvals.max_pending:
                self._doubts.add(EARLIER, "hold", "deny")
        return await super().with_room(policy, queue)
