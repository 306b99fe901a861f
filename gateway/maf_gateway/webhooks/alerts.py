"""Turns an alert into webhook events."""

from __future__ import annotations

from contextlib import suppress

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


async def announcing(fast: FastState, call: Call, code: Code) -> list[Change]:
    record = call.record
    facts = {name: getattr(record, name) for name in ("agent", "task", "tool", "target", "rule")}
    changes = outbox.announcing(call.policy, _EVENTS[code], call_id=call.id, **facts)
    # An agent can raise the other two at will, and must not be able to fill the outbox.
    if changes and code is not Code.ERR734:
        quota = Quota(f"{{agent:{record.agent}}}:{code.name}", Kind.LEASE, EVENTS_A_MINUTE, 60)
        with suppress(Unavailable):
            if (await fast.take([quota])).refused is not None:
                return []
    return changes
