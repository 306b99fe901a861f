"""What undoing a change will need: its real arguments, snapshot and result, encrypted."""

from __future__ import annotations

import msgspec

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed

ERASED = b"{}"
"""What `erase` leaves of an entry."""


class Journal:
    def __init__(self, stores: Stores) -> None:
        self._entries, self._clock = Sealed(stores.ledger, stores.keyring, bytes), stores.clock

    def noting(self, call: Call, **facts: bytes | None) -> Change:
        """Each fact is JSON, and its name is a variable of the tool's `rollback`.

        `seen` keeps the call's personal values, so that the undo's record masks them too.
        `user` is whom the call was for, and so whom its undo is for.
        """
        known = {name: msgspec.Raw(fact) for name, fact in facts.items() if fact is not None}
        seen = call.pii.known | call.pii.in_result
        entry = jsondata.encode({"args": call.arguments, "seen": seen, "user": call.user, **known})
        return self._entries.put(
            f"undo/{call.id}", entry, self._clock.time() + call.policy.task.rollback_s
        )

    async def facts(self, call_id: str) -> dict[str, Json] | None:
        """Empty if they were erased."""
        entry = await self._entries.get(f"undo/{call_id}")
        return None if entry is None else dict(jsondata.decode(entry))
