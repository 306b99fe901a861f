"""Trusted arguments, judged on placeholders: within a task, one value has one placeholder."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import (
    PHRASE,
    REQUEST,
    TrustedArgument,
    TrustedField,
    approvals_source,
)
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.simulation import masked
from maf_gateway.policy.tooling.simulation.masked import is_lost
from maf_gateway.policy.tooling.simulation.recorded import Recorded
from maf_gateway.policy.tooling.simulation.stores import Doubts
from maf_gateway.principal import Task
from maf_gateway.state import trust
from maf_gateway.stores import Stores
from maf_gateway.values.in_text import URL
from maf_gateway.values.spellings import Whole, given_as, whole
from maf_pii import PLACEHOLDER

# These are found wherever they appear. A name may be masked in one place and plain in another.
_ALWAYS_MASKED = ("EMAIL", "IBAN")
_MASKED_IN_LINK = re.compile(rf"\w[/=?&#@:]+{PLACEHOLDER.pattern}")


class RecordedTrust(trust.TrustedValues):
    def __init__(self, stores: Stores, doubts: Doubts, recorded: Callable[[str], Recorded]) -> None:
        super().__init__(stores)
        self._doubts, self._recorded = doubts, recorded
        self._said: defaultdict[Task | None, _Said] = defaultdict(_Said)

    async def note_request(self, policy: Policy, task: Task, request: Json) -> None:
        if is_lost(request):
            self._said[task].lost.add(REQUEST)
        elif REQUEST in policy.trusted_sources:
            self._said[task].note(REQUEST, trust.named_in(request, policy.scanner))

    async def note_result(self, call: Call, task: Task) -> None:
        vouched, is_all = self._known_to_vouch(call, is_lookup=False)
        if self._doubts or not is_all:
            self._said[task].lost.add(call.name)
        if not self._doubts:
            self._said[task].note(call.name, vouched)

    async def note_approved(self, call: Call, task: Task, values: Iterable[Json]) -> None:
        source = approvals_source(call.name)
        if self._doubts:
            self._said[task].lost.add(source)
        self._said[task].note(source, (one for value in values for one in given_as(value)))

    async def untrusted(self, call: Call) -> list[trust.UnlistedValue]:
        if is_lost(call.arguments):
            for argument in call.tool.trusted_arguments:
                self._doubt(argument)
            return []
        asked, untrusted = self._recorded(call.id).asked, []
        then = (asked and asked.untrusted) or ()
        plain = trust.unlisted_values(call.tool, call.arguments, call.policy.scanner)
        unknown = {one.name for one in call.tool.trusted_arguments if _hides_a_link(call, one)}
        for found in (*plain, *_masked_in_text(call)):
            vouched = self._said[call.task].vouches(
                found, was_untrusted=found.argument.name in then
            )
            if vouched is None or found.argument.name in unknown:
                self._doubt(found.argument)
            elif not vouched:
                untrusted.append(found)
        return untrusted

    async def confirms(self, lookup: Call, found: trust.UnlistedValue) -> bool:
        assert found.argument.lookup
        if when := found.argument.lookup.when:
            scope = {"value": found.given, "result": lookup.result.value}
            if masked.legible(when, scope) is scope:
                return await super().confirms(lookup, found)
        else:
            vouched, is_all = self._known_to_vouch(lookup, is_lookup=True)
            if (has_it := not vouched.isdisjoint(found.spellings)) or is_all:
                return has_it
        self._doubt(found.argument)
        return True

    def _known_to_vouch(self, call: Call, *, is_lookup: bool) -> tuple[set[Whole], bool]:
        """The values, and whether those are all: a condition may read what is masked."""
        if is_lost(call.arguments) or is_lost(result := call.result.value):
            return set(), False
        said, is_all = self._said[call.task], True
        holds = trust.conditions(call, said.requested.__contains__)

        def applies(field: TrustedField, item: Json) -> bool:
            nonlocal is_all
            scope = {"args": call.arguments, "item": item, "user": masked.LOST}
            if any(
                masked.legible(condition, scope) is not scope
                for condition in filter(None, (field.when, field.named_in_request))
            ) or (field.named_in_request and REQUEST in said.lost):
                is_all = False
                return False
            return holds(field, item)

        given = (call.tool, call.arguments, result, call.policy.scanner, applies)
        vouched, sent = trust.vouched_by(*given, is_lookup=is_lookup), _text(call.arguments)
        for field in (field for field in call.tool.trusted_fields if field.only):
            for _, value, item in trust.values_at(result, field.path):
                for name in _placeholders(value, field.only) if applies(field, item) else ():
                    if is_lookup or field.trusts_echo or name not in sent:
                        vouched.add(whole(name))
        return vouched, is_all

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

    @property
    def requested(self) -> set[Whole]:
        return self._values.get(REQUEST, set())

    def vouches(self, found: trust.UnlistedValue, *, was_untrusted: bool) -> bool | None:
        sources, text = found.argument.sources, found.spellings[0].text
        exact = not is_blurred(text)
        if any(not self._values.get(name, set()).isdisjoint(found.spellings) for name in sources):
            # Two spellings of a name or a number can share a placeholder.
            return True if exact or not was_untrusted else None
        if sources & self.lost:
            return None
        if not PLACEHOLDER.search(text):
            return None if sources & self._blurred else False
        if not (exact and (match := PLACEHOLDER.fullmatch(text))):
            is_open = found.argument.listed or found.argument.domains
            return None if is_open or sources & self._values.keys() else False
        may_be_listed = any(value.type == match[1].lower() for value in found.argument.listed)
        return None if may_be_listed or (found.argument.domains and match[1] == "EMAIL") else False

    def note(self, source: str, values: Iterable[Whole]) -> None:
        for value in values:
            self._values[source].add(value)
            if is_blurred(value.text):
                self._blurred.add(source)


def _masked_in_text(call: Call) -> Iterator[trust.UnlistedValue]:
    for argument in (argument for argument in call.tool.trusted_arguments if argument.only):
        for at, value, _ in trust.values_at(call.arguments, argument.path):
            for name in _placeholders(value, argument.only):
                yield trust.UnlistedValue(argument, at, name, [whole(name)])


def _hides_a_link(call: Call, argument: TrustedArgument) -> bool:
    values = trust.values_at(call.arguments, argument.path) if URL in (argument.only or ()) else ()
    return any(_MASKED_IN_LINK.search(_text(value)) for _, value, _ in values)


def _placeholders(value: Json, types: frozenset[str] | None) -> Iterator[str]:
    for match in PLACEHOLDER.finditer(_text(value)):
        if not {match[1].lower(), PHRASE}.isdisjoint(types or ()):
            yield match[0]


def _text(value: Json) -> str:
    return jsondata.encode(value).decode()


def is_blurred(text: str) -> bool:
    return any(match[1] not in _ALWAYS_MASKED for match in PLACEHOLDER.finditer(text))
