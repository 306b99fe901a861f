"""Events wait in the ledger, committed in the same transaction as the change that they report."""

from __future__ import annotations

import time
from typing import Any

import msgspec

from maf_gateway.audit.record import new_id, now
from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.spec import Event
from maf_gateway.stores.ledger import Change

KEPT_S = 3 * 86400


class Delivery(msgspec.Struct, frozen=True):
    id: str
    event: dict[str, Any]
    expires_at: float
    attempts: int = 0


def prefix(webhook: str) -> str:
    return f"outbox/{webhook.encode().hex()}/"


def key_at(webhook: str, due: float) -> str:
    """Keys sort by when they are due."""
    return f"{prefix(webhook)}{int(due * 1000):015}/"


def scheduling(webhook: str, delivery: Delivery, due: float) -> Change:
    key = key_at(webhook, due) + delivery.id
    return Change.put(key, msgspec.json.encode(delivery), delivery.expires_at)


def announcing(policy: Policy, event: Event, **data: str | float | None) -> list[Change]:
    """`data` holds names and ids, never a call's arguments: detection can miss a value."""
    known = {name: value for name, value in data.items() if value is not None}
    body = {"type": event, "timestamp": now(), "data": known}
    return [
        scheduling(name, Delivery(f"msg_{new_id()}", body, time.time() + KEPT_S), time.time())
        for name, webhook in policy.webhooks.items()
        if webhook.wants(event)
    ]
