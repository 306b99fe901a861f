"""Lets an agent send back what a tool gave it in a link or a header, as the tool gave it.

That is needed for a value that was masked, and for a query parameter that the schema leaves out,
as descriptions of APIs often do with cursors.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from maf_gateway import forms, jsondata
from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.call import Call
from maf_gateway.inspection.reply_heads import call_for, pairs
from maf_gateway.jsondata import Json
from maf_gateway.masking import RestoredValue
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.preconditions import arguments_for
from maf_gateway.policy.model import Tool
from maf_gateway.state.issued_values import IssuedValue, IssuedValues
from maf_gateway.state.vault import type_of
from maf_gateway.stores import Stores
from maf_gateway.upstreams.answer import ReplyHead
from maf_pii import canonical
from maf_pii.restore.search import masks_in

_MOST_VALUES = 32
_SHORTEST_PLACEHOLDER, _LONGEST_VALUE = 14, 8000
_ETAG, _ANY_ARGUMENT = "\0etag", "\0any"

_Place = tuple[str, str]


class FollowUps:
    def __init__(self, stores: Stores) -> None:
        self._issued, self._fingerprints = IssuedValues(stores), stores.fingerprints

    async def keep(self, call: Call, head: ReplyHead, masked: Mapping[str, Json]) -> None:
        originals = call.head_scan.originals() if call.head_scan else {}
        kept: set[tuple[_Place, str]] = set()
        for place, shown, value, is_undeclared in _given(call, head, masked):
            masks = () if shown == value else masks_in(shown)
            behind = {mask: originals[mask] for _, mask in masks if mask in originals}
            key = place, forms.as_text(shown)
            if (behind or is_undeclared) and key not in kept and len(kept) < _MOST_VALUES:
                kept.add(key)
                # A value that `pii.masks` redacts is never put back.
                issued = IssuedValue(jsondata.encode(value if behind else shown), behind)
                await self._issued.keep(call, place, shown, issued)

    async def restore(self, call: Call, names: list[str]) -> None:
        tool, pii, sent = call.tool, call.pii, call.arguments
        for name in names[:_MOST_VALUES]:
            for place in _places(tool, name):
                if issued := await self._issued.find(call, place, sent[name]):
                    call.from_links |= {name} if is_undeclared(tool, name) else set()
                    if issued.masked:
                        pii.as_sent = sent if pii.as_sent is None else pii.as_sent
                        self._put_back(call, name, issued)
                    break

    def _put_back(self, call: Call, name: str, issued: IssuedValue) -> None:
        pii, record = call.pii, call.record
        call.arguments = call.arguments | {name: jsondata.decode(issued.value)}
        pii.restored |= issued.masked
        pii.added_bytes += len(issued.value)
        for placeholder, text in issued.masked.items():
            kind = type_of(placeholder)
            fingerprint = value_fingerprint(self._fingerprints, kind, canonical(kind, text))
            record.restored = [*(record.restored or ()), PiiFinding(fingerprint, kind, name)]
            listed = RestoredValue(name, kind, placeholder, None if kind == "secret" else text)
            pii.restored_list = [*pii.restored_list, listed]


def may_be_issued(tool: Tool, endpoint: Endpoint, arguments: Mapping[str, Json]) -> list[str]:
    """The arguments to look up. The usual call has none, and makes no trip to the store."""
    if endpoint.default_location == "body" or len(arguments) > len(endpoint.placements) + 64:
        placed = endpoint.placements.items()
        arguments = {n: arguments[n] for n, (at, _) in placed if at != "body" and n in arguments}
    return [
        name
        for name, value in arguments.items()
        if name != endpoint.whole_body and (is_undeclared(tool, name) or _has_mask(value))
    ]


def is_undeclared(tool: Tool, name: str) -> bool:
    """True for a name that the schema of a GET refuses."""
    if tool.input_schema is None or name in tool.preconditions or tool.spec.method != "get":
        return False
    schema = tool.input_schema.document
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return is_closed and name not in schema.get("properties", ())


def _has_mask(value: Json) -> bool:
    if type(value) is list:
        return len(value) <= _MOST_VALUES and any(_has_mask(v) for v in value if type(v) is str)
    is_text = type(value) is str and _SHORTEST_PLACEHOLDER <= len(value) <= _LONGEST_VALUE
    return is_text and any(masks_in(value))


def _places(tool: Tool, name: str) -> list[_Place]:
    assert isinstance(tool.runs, Endpoint)
    if name in arguments_for(tool.runs.placements).values():
        return [(tool.upstream, _ETAG)]
    if tool.effect != "read" or is_undeclared(tool, name):
        return [(tool.name, name)]
    return [(tool.name, name), (tool.name, _ANY_ARGUMENT)]


def _given(
    call: Call, head: ReplyHead, masked: Mapping[str, Json]
) -> Iterator[tuple[_Place, Json, Json, bool]]:
    """Where each value may go, how it was shown, what it is, and whether it is undeclared there."""
    for original, shown in pairs(head, masked):
        if isinstance(original, str):
            # A cursor in a header does not say which argument it is for.
            place = (
                (call.tool.upstream, _ETAG) if original == "ETag" else (call.name, _ANY_ARGUMENT)
            )
            yield place, shown, head.fields[original], False
        elif original.origin and (seen := call_for(call, shown)):
            real = seen if shown == original else call_for(call, original)
            if real and real[0] == seen[0]:
                tool = call.policy.tools[seen[0]]
                for name in (name for name in seen[1] if name in real[1]):
                    yield (tool.name, name), seen[1][name], real[1][name], is_undeclared(tool, name)
