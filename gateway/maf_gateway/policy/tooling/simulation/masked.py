"""What can still be told about a value once the audit has masked it, or cut it short."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.expressions import Expression, Reading
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.upstreams import uploads
from maf_pii import PLACEHOLDER

LOST = {"truncated": True, "bytes": 0, "start": ""}
"""A value that the audit does not have, in the form of one that it cut short."""

_LONGEST_EMAIL = 320
_LARGEST_FILE = 64 * 2**20
_SAY_NOTHING = {"$comment", "$schema", "default", "description", "example", "examples", "title"}
_SEE_NO_TEXT = _SAY_NOTHING | {
    "additionalProperties", "items", "maxItems", "maxProperties", "minItems", "minProperties",
    "properties", "required", "type",
}  # fmt: skip


def is_lost(value: Json) -> bool:
    cut = isinstance(value, dict) and value.keys() == {"truncated", "bytes", "start"}
    return cut or value is msgspec.UNSET


def is_masked(value: Json) -> bool:
    return PLACEHOLDER.search(jsondata.encode(value).decode()) is not None


def is_hidden(value: Json) -> bool:
    return is_lost(value) or is_masked(value)


def with_files(arguments: Json) -> Json:
    """The audit has only the size and hash of a binary file, so other bytes take its place."""

    def given(_: str, shown: Json) -> Json:
        if not (isinstance(shown.get("size"), int) and "content_type" in shown):
            return shown
        digest, size = str(shown.get("sha256")), min(max(shown["size"], 0), _LARGEST_FILE)
        data = hashlib.shake_128(digest.encode()).digest(size if "sha256" in shown else 0)
        return uploads.as_given(shown, {digest: data}) | {"filename": shown["filename"]}

    return uploads.map_files(arguments, None, given)


def hides(expression: Expression, scope: Mapping[str, Json]) -> bool:
    """Whether its value cannot be told. A plain field that is masked is still that field."""
    if not expression.path:
        return legible(expression, scope) is not scope
    value: Json = scope
    for key in expression.path:
        if is_lost(value) or not isinstance(value, dict):
            break
        value = value.get(key)
    return is_lost(value)


def legible(expression: Expression, scope: Mapping[str, Json]) -> Mapping[str, Json]:
    """The scope without each masked field that the expression reads, or itself if there is none.

    Reading such a field then fails, unless the rest of the expression settles the answer.
    """
    read = [r for r in expression.readings if r.root in scope]
    hidden = {(r.root, *r.path[:1]) for r in read if _meets_mask(scope[r.root], r)}
    if not hidden:
        return scope
    shown = dict(scope)
    for root, *keys in hidden:
        # Taking one field out would change what is said of the whole, or of the field's presence.
        asked = any(r.root == root and (r.within == "has" or not r.path) for r in read)
        if keys and not asked and isinstance(fields := shown.get(root), dict) and keys[0] in fields:
            shown[root] = {key: value for key, value in fields.items() if key != keys[0]}
        else:
            shown.pop(root, None)
    return shown


def _meets_mask(value: Json, reading: Reading) -> bool:
    for step in reading.path:
        if is_lost(value) or not isinstance(value, dict):
            return is_hidden(value)
        if step not in value:
            return is_masked(list(value))
        value = value[step]
    if reading.within == "has" or (reading.within and isinstance(value, list | dict)):
        return is_lost(value)
    return is_hidden(value) or (isinstance(value, dict) and any(map(is_lost, value.values())))


def fits(schema: Schema, value: Json) -> bool | None:
    """None where the real values could go either way."""
    if is_lost(value):
        return None
    if not is_masked(value):
        return schema.validator.is_valid(value)
    unsure = False
    for error in schema.explainer.iter_errors(value):
        found: Json = error.instance
        if error.schema_path[-1] in _SEE_NO_TEXT and isinstance(found, dict | list):
            found = list(found) if isinstance(found, dict) else None
        if not is_masked(found):
            return False
        unsure |= not (error.schema_path[-1] == "format" and _is_email(found))
    return None if unsure or any(_text_checks(schema.document, value)) else True


def _is_email(value: Json) -> bool:
    match = isinstance(value, str) and PLACEHOLDER.fullmatch(value)
    return bool(match and match[1] == "EMAIL")


def _text_checks(schema: Any, value: Json) -> Iterator[str]:
    """The keywords that would look at a masked value's own text."""
    if not (isinstance(schema, dict) and is_masked(value)):
        return
    for keyword in schema.keys() - _SEE_NO_TEXT:
        limit = schema[keyword]
        if keyword == "format" and limit == "email" and _is_email(value):
            continue
        if keyword == "maxLength" and isinstance(value, str):
            types = [match[1] for match in PLACEHOLDER.finditer(value)]
            if "SECRET" not in types and len(value) + len(types) * _LONGEST_EMAIL <= limit:
                continue
        yield keyword
    if isinstance(value, list):
        for item in value:
            yield from _text_checks(schema.get("items"), item)
    elif isinstance(value, dict):
        others = schema.get("additionalProperties")
        for key, item in value.items():
            yield from _text_checks(schema.get("properties", {}).get(key, others), item)
