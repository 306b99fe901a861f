"""Compiles `trusted_arguments` and `trusted_fields`, and says when two values are the same."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from maf_gateway import forms
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec
from maf_pii import canonical

REQUEST = ""
"""The source that is the user's request. Any other source is a tool's name."""

FieldPath = tuple[str, ...]

_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_SPELLINGS = {
    "email": re.compile(r"[\w.+'-]{1,64}@[\w.-]{1,255}", re.ASCII),
    "iban": re.compile(r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}"),
    "phone": re.compile(r"\+[0-9](?:[ .()-]{0,2}[0-9]){6,14}"),
}


class Whole(NamedTuple):
    """A value as it is compared."""

    type: str
    text: str


def whole(value: Json) -> Whole:
    """Normalises spelling only where that cannot change who is meant."""
    text = forms.as_text(value)
    if isinstance(value, float | Decimal) and _PLAIN_FRACTION.fullmatch(text):
        return Whole("", text.rstrip("0").rstrip("."))
    for pii_type, shape in _SPELLINGS.items():
        if shape.fullmatch(text):
            return Whole(pii_type, canonical(pii_type, text))
    return Whole("", text)


def values_at(value: Json, path: FieldPath, at: str = "") -> Iterator[tuple[str, Json]]:
    """Each value at a path, through any lists, with its location. Empty ones are skipped."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from values_at(item, path, f"{at}[{index}]")
    elif path and isinstance(value, dict):
        yield from values_at(value.get(path[0]), path[1:], f"{at}.{path[0]}" if at else path[0])
    elif not path and value not in (None, ""):
        yield at, value


@dataclass(frozen=True, slots=True)
class TrustedArgument:
    name: str
    path: FieldPath
    sources: frozenset[str]
    listed: frozenset[Whole]
    denies: bool


def compile_fields(tool: spec.ToolSpec, place: Place, outputs: Schema | None) -> list[FieldPath]:
    paths = list(map(_path, tool.trusted_fields))
    for index, path in enumerate(paths):
        if "" in path or "*" in path:
            (place / index).error("join a field's keys with dots, as in 'payees[].iban'")
        elif outputs and (reason := outputs.misspelling(list(path))):
            (place / index).error(reason)
    return paths


def compile_arguments(
    tool: spec.ToolSpec,
    place: Place,
    inputs: Schema | None,
    tools: Mapping[str, Placed[spec.ToolSpec]],
) -> Iterator[TrustedArgument]:
    for name, trust in tool.trusted_arguments.items():
        here, path = place / name, _path(name)
        if inputs is not None or tool.input_schema is None:
            _require_closed(inputs.document if inputs else {}, path, here)
        trusted_tools = {other for other, entry in tools.items() if entry.spec.trusted_fields}
        for index, other in enumerate(trust.results_of or ()):
            if other not in tools:
                (here / "results_of" / index).error(unknown("tool", other, tools))
            elif other not in trusted_tools:
                (here / "results_of" / index).error(f"give '{other}' some trusted_fields")
        sources = trusted_tools if trust.results_of is None else set(trust.results_of)
        yield TrustedArgument(
            name,
            path,
            frozenset(sources | ({REQUEST} if trust.request else set())),
            frozenset(map(whole, trust.values)),
            denies=trust.otherwise == "deny",
        )


def _path(written: str) -> FieldPath:
    return tuple(written.replace("[]", "").removeprefix(".").split("."))


def _require_closed(schema: Json, path: FieldPath, place: Place) -> None:
    """An open schema would let `bcc`, or `To`, carry what `to` may not."""
    for step in path:
        while isinstance(schema, dict) and _is(schema, "array") and "prefixItems" not in schema:
            schema = schema.get("items")
        if not (
            isinstance(schema, dict)
            and _is(schema, "object")
            and schema.get("additionalProperties") is False
            and "patternProperties" not in schema
        ):
            place.error(
                "another argument could carry this value unchecked; write input_schema in "
                f"shorthand, or give the object that holds '{step}' 'type: object' and "
                "'additionalProperties: false'"
            )
            return
        if step not in (declared := schema.get("properties", {})):
            place.error(unknown("field", step, declared))
            return
        schema = declared[step]


def _is(schema: dict[str, Json], kind: str) -> bool:
    return schema.get("type") in (kind, [kind], [kind, "null"], ["null", kind])
