"""What a recorded call's placeholders were. In the audit, every personal value looks like one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from maf_gateway.call import Call
from maf_gateway.errors import Code
from maf_gateway.inspection.finder import Finder
from maf_gateway.inspection.placeholders import Placeholders, may_overwrite
from maf_gateway.inspection.round_trips import RoundTrips
from maf_gateway.policy.compile.restore import Source
from maf_gateway.policy.tooling.simulation.recorded import Recorded
from maf_gateway.policy.tooling.simulation.stores import Doubts
from maf_gateway.stores import Stores


class RecordedRoundTrips(RoundTrips):
    def __init__(self, stores: Stores, doubts: Doubts, recorded: Callable[[str], Recorded]) -> None:
        super().__init__(stores, Finder())
        self._doubts, self._recorded = doubts, recorded

    async def keep(self, call: Call, sources: Iterable[Source]) -> None:
        """The audit has no value to keep."""

    async def restore(self, call: Call) -> None:
        if asked := self._recorded(call.id).asked:
            call.record.restored = asked.restored
            if asked.code == Code.ERR725.name:
                self._doubts.add("which values would be restored", "allow", "hold", "deny")


class RecordedPlaceholders(Placeholders):
    def __init__(self, stores: Stores, doubts: Doubts, recorded: Callable[[str], Recorded]) -> None:
        super().__init__(stores)
        self._doubts, self._recorded = doubts, recorded

    async def note(self, call: Call) -> None:
        """The record of the later call says what its origins decided."""

    async def left_in(self, call: Call) -> dict[str, str]:
        if (asked := self._recorded(call.id).asked) is None:
            return {}
        if asked.restored and not call.tool.restore:
            self._doubts.add("the placeholders that are no longer restored", "deny")
        return dict.fromkeys(asked.placeholders or (), "")

    async def overwriting(self, call: Call, masks: Collection[str]) -> list[str]:
        asked = self._recorded(call.id).asked
        suspects = [mask for mask in masks if may_overwrite(call, mask)]
        if suspects and call.policy.has_several_upstreams:
            self._doubts.add("where a placeholder came from", "allow", "hold", "deny")
            return suspects if asked and asked.code == Code.ERR725.name else []
        return suspects
