"""Trusted arguments, judged on placeholders: within a task, one value has one placeholder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import REQUEST, Whole
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.tooling.simulation.masked import is_lost
from maf_gateway.state import trust
from maf_pii import PLACEHOLDER

# These are found wherever they stand. A name may be masked in one place and plain in another.
_ALWAYS_MASKED = ("EMAIL", "IBAN")


class Said:
    """What each trusted source has said in one task."""

    def __init__(self) -> None:
        self._values: dict[str, set[Whole]] = defaultdict(set)
        self._blurred: set[str] = set()
        self._lost: set[str] = set()

    def note_request(self, policy: Policy, opening: Json) -> None:
        if is_lost(opening):
            self._lost.add(REQUEST)
        else:
            self._note(REQUEST, trust.named_in(opening.get("request"), policy.scanner))

    def note_result(self, tool: Tool, arguments: Json, result: Json) -> None:
        if is_lost(arguments) or is_lost(result):
            self._lost.add(tool.name)
        else:
            self._note(tool.name, trust.vouched_by(tool, arguments, result))

    def vouches(self, doubt: trust.UnlistedValue, *, was_untrusted: bool) -> bool | None:
        sources, text = doubt.argument.sources, doubt.value.text
        exact = not _is_blurred(text)
        if any(doubt.value in self._values.get(source, ()) for source in sources):
            # Two spellings of a name or a number can share a placeholder.
            return True if exact or not was_untrusted else None
        if sources & self._lost:
            return None
        if not PLACEHOLDER.search(text):
            return None if sources & self._blurred else False
        if not (exact and (match := PLACEHOLDER.fullmatch(text))):
            return None if doubt.argument.listed or sources & self._values.keys() else False
        may_be_listed = any(value.type == match[1].lower() for value in doubt.argument.listed)
        return None if may_be_listed else False

    def _note(self, source: str, values: Iterable[Whole]) -> None:
        for value in values:
            self._values[source].add(value)
            if _is_blurred(value.text):
                self._blurred.add(source)


def _is_blurred(text: str) -> bool:
    return any(match[1] not in _ALWAYS_MASKED for match in PLACEHOLDER.finditer(text))
