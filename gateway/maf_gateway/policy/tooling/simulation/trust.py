"""Trusted arguments, judged on placeholders: within a task, one value has one placeholder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import REQUEST, TrustedArgument, Whole
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.simulation.masked import is_lost
from maf_gateway.policy.tooling.simulation.recorded import Recorded
from maf_gateway.policy.tooling.simulation.stores import Doubts
from maf_gateway.principal import Task
from maf_gateway.state import trust
from maf_gateway.stores import Stores
from maf_pii import PLACEHOLDER

# These are found wherever they appear. A name may be masked in one place and plain in another.
_ALWAYS_MASKED = ("EMAIL", "IBAN")


class RecordedTrust(trust.TrustedValues):
    def __init__(self, stores: Stores, doubts: Doubts, recorded: Callable[[str], Recorded]) -> None:
        super().__init__(stores)
        self._doubts, self._recorded = doubts, recorded
        self._said: defaultdict[Task | None, _Said] = defaultdict(_Said)

    async def note_request(self, policy: Policy, task: Task, request: Json) -> None:
        if is_lost(request):
            self._said[task].lost.add(REQUEST)
        elif policy.trusts_requests:
            self._said[task].note(REQUEST, trust.named_in(request, policy.scanner))

    async def note_result(self, call: Call, task: Task) -> None:
        if self._doubts or is_lost(call.arguments) or is_lost(result := call.result.value):
            self._said[task].lost.add(call.name)
        else:
            self._said[task].note(call.name, trust.vouched_by(call.tool, call.arguments, result))

    async def untrusted(self, call: Call) -> list[trust.UnlistedValue]:
        if is_lost(call.arguments):
            for argument in call.tool.trusted_arguments:
                self._doubt(argument)
            return []
        asked, untrusted = self._recorded(call.id).asked, []
        then = (asked and asked.untrusted) or ()
        for found in trust.unlisted_values(call.tool, call.arguments):
            vouched = self._said[call.task].vouches(
                found, was_untrusted=found.argument.name in then
            )
            if vouched is None:
                self._doubt(found.argument)
            elif not vouched:
                untrusted.append(found)
        return untrusted

    async def empty(self, task: Task) -> None:
        self._said.pop(task, None)

    def _doubt(self, argument: TrustedArgument) -> None:
        cause = f"the trusted argument '{argument.name}'"
        self._doubts.add(cause, "deny" if argument.denies else "hold")


class _Said:
    """What each trusted source has said in one task."""

    def __init__(self) -> None:
        self._values: dict[str, set[Whole]] = defaultdict(set)
        self._blurred: set[str] = set()
        self.lost: set[str] = set()

    def vouches(self, found: trust.UnlistedValue, *, was_untrusted: bool) -> bool | None:
        sources, text = found.argument.sources, found.value.text
        exact = not _is_blurred(text)
        if any(found.value in self._values.get(source, ()) for source in sources):
            # Two spellings of a name or a number can share a placeholder.
            return True if exact or not was_untrusted else None
        if sources & self.lost:
            return None
        if not PLACEHOLDER.search(text):
            return None if sources & self._blurred else False
        if not (exact and (match := PLACEHOLDER.fullmatch(text))):
            return None if found.argument.listed or sources & self._values.keys() else False
        may_be_listed = any(value.type == match[1].lower() for value in found.argument.listed)
        return None if may_be_listed else False

    def note(self, source: str, values: Iterable[Whole]) -> None:
        for value in values:
            self._values[source].add(value)
            if _is_blurred(value.text):
                self._blurred.add(source)


def _is_blurred(text: str) -> bool:
    return any(match[1] not in _ALWAYS_MASKED for match in PLACEHOLDER.finditer(text))
