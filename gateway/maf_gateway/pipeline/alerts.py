"""Turns an alert into webhook events."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from maf_gateway.call import Call
from maf_gateway.errors import Code, Unavailable
from maf_gateway.policy.schema.spec import Event
from maf_gateway.stores.fast import FastState, Kind, Quota
from maf_gateway.stores.ledger import Change
from maf_gateway.webhooks import outbox

EVENTS_A_MINUTE = 30

_EVENTS: dict[Code, Event] = {
    Code.ERR703: "call.blocked",
    Code.ERR711: "tool.unregistered",
    Code.ERR734: "outcome.unknown",
}


@dataclass(frozen=True)
class Alerts:
    fast: FastState

    async def announcing(self, call: Call, code: Code) -> tuple[Change, ...]:
        record = call.record
        changes = outbox.announcing(
            call.policy,
            _EVENTS[code],
            call_id=call.id,
            agent=record.agent,
            task=record.task,
            tool=record.tool,
            target=record.target,
            rule=record.rule,
        )
        # An agent can raise the other two at will, and must not be able to fill the outbox.
        if changes and code is not Code.ERR734:
            quota = Quota(f"{{agent:{record.agent}}}:{code.name}", Kind.LEASE, EVENTS_A_MINUTE, 60)
            with suppress(Unavailable):
                if (await self.fast.take([quota])).refused is not None:
                    return ()
        return tuple(changes)
