"""Watches each L5 agent's calls, and demotes the agent when too many go wrong."""

from __future__ import annotations

import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any

from maf_gateway.audit.record import now, own_action
from maf_gateway.autonomy import health
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.policy.model import AUTONOMOUS, Agent, Policy
from maf_gateway.state import kill_switches
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.webhooks import outbox

_MARKS_KEPT_S = 7 * 86400


class AutonomyBreaker:
    def __init__(self, stores: Stores, switches: KillSwitches, metrics: Metrics) -> None:
        self.ledger, self.fast = stores.ledger, stores.fast
        self.switches, self.metrics = switches, metrics

    async def note(self, call: Call, refusal: Refusal | None) -> None:
        """A demotion is in force before the reply to the call that caused it."""
        if call.record.level == AUTONOMOUS and (mark := mark_for(call, refusal)):
            # A store that is down refuses the agent's next call, and must not cost this one.
            with suppress(Unavailable):
                reviewed = self.switches.unchanged("reviewed", call.agent.name)
                marks = await self._marks(call.agent, mark)
                if reason := health.reason_to_demote(call.agent.spec.autonomy, marks):
                    await self._demote(call.policy, call.agent.name, reason, reviewed, call.id)

    async def check_lapses(self, policy: Policy) -> None:
        for name, agent in policy.agents.items():
            days = agent.spec.autonomy.lapses_after_days
            if days is None or self.switches.get("demoted", name):
                continue
            as_seen = self.switches.unchanged("reviewed", name)
            if (reviewed := self.switches.get("reviewed", name)) is None:
                await self.ledger.commit(
                    None, [as_seen, kill_switches.setting("reviewed", name, "policy")]
                )
            elif now() - reviewed.time >= timedelta(days=days):
                await self._demote(policy, name, "its autonomy lapsed", as_seen, None)

    async def state_of(self, agent: Agent) -> dict[str, Any]:
        rates = None
        if agent.when_demoted:
            rates = health.health(agent.spec.autonomy, await self._marks(agent, b""))._asdict()
        return self.status_of(agent) | {"health": rates}

    def status_of(self, agent: Agent) -> dict[str, Any]:
        return {
            "name": agent.name,
            "level": self.switches.at_present_level(agent).level,
            "stopped": self.switches.get("stopped", agent.name),
            "demoted": self.switches.get("demoted", agent.name),
            "reviewed": self.switches.get("reviewed", agent.name),
        }

    async def _marks(self, agent: Agent, new: bytes) -> bytes:
        # Keyed by the last review, so that a restored agent starts clean on every replica.
        reviewed = self.switches.get("reviewed", agent.name)
        key = f"{{agent:{agent.name}}}:marks:{reviewed.time.timestamp() if reviewed else 0}"
        keep = health.marks_needed(agent.spec.autonomy)
        return await self.fast.append(key, new, keep, _MARKS_KEPT_S)

    async def _demote(
        self, policy: Policy, agent: str, reason: str, reviewed: Change, call_id: str | None
    ) -> None:
        record = own_action(
            policy.version, "demote", agent=agent, reason=reason, concerns=call_id, alert=True
        )
        changes = [
            reviewed,
            kill_switches.setting("demoted", agent, "gateway", reason)._replace(blind=False),
            *outbox.announcing(policy, "agent.demoted", agent=agent, reason=reason),
        ]
        if await self.ledger.commit(record.stored(), changes):
            log(logging.WARNING, "alert", kind="demoted", agent=agent, reason=reason)
            self.metrics.alerts.labels("demoted").inc()
        await self.switches.refresh()


def mark_for(call: Call, refusal: Refusal | None) -> bytes | None:
    """Only a tool's first success is a good mark: anything cheaper could hide bad calls."""
    uses_tool = call.record.kind == "call"
    if refusal is None:
        is_good = uses_tool and not (call.record.replay_of or call.tool.is_skill)
        return health.GOOD if is_good else None
    # The gateway retries an approved call, and its agent has no part in how that goes.
    if call.stored_caller:
        return None
    # A skill is judged by its steps, and a repeat of an unknown outcome by the first call.
    if "steps_done" in refusal.members or (refusal.code is Code.ERR734 and call.record.concerns):
        return None
    if refusal.code.blames == "agent":
        return health.REFUSED
    return health.TOOL_ERROR if refusal.code.blames == "tool" and uses_tool else None
