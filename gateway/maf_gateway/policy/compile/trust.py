"""Compiles `trusted_arguments` and `trusted_fields`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.calls import PlannedCall, compile_call
from maf_gateway.policy.compile.expressions import Expression, compile_expression
from maf_gateway.policy.compile.fill import USER
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.schema import spec
from maf_gateway.values.in_text import URL
from maf_gateway.values.spellings import Whole, given_as

REQUEST = ""
"""The source that is the user's request. A tool's results are the source of that tool's name."""

PHRASE = "phrase"
"""In a field's `only`: whatever the text would vouch for if it were the user's request."""

ANY = "*"

FieldPath = tuple[str, ...]

_WHOLE_RESULT = ("", ".", "$")
_DOMAIN = re.compile(r"(\*\.[a-z0-9-]+\.|[a-z0-9-]+\.)([a-z0-9-]+\.)*[a-z0-9-]+")
# The rules that trust relies on do not find these in prose.
_NOT_IN_TEXT = {"person"}


def approvals_source(tool: str) -> str:
    return f"approved {tool}"


@dataclass(frozen=True, slots=True)
class TrustedField:
    path: FieldPath
    only: frozenset[str] | None
    when: Expression | None
    named_in_request: Expression | None
    trusts_echo: bool


@dataclass(frozen=True, slots=True)
class Lookup:
    call: PlannedCall
    when: Expression | None


@dataclass(frozen=True, slots=True)
class TrustedArgument:
    name: str
    path: FieldPath
    only: frozenset[str] | None
    sources: frozenset[str]
    listed: frozenset[Whole]
    domains: tuple[str, ...]
    lookup: Lookup | None
    denies: bool

    @property
    def mechanism(self) -> str:
        return "trusted_text" if self.only else "trusted_argument"


@dataclass(frozen=True)
class TrustCompiler:
    tools: Mapping[str, Placed[spec.ToolSpec]]
    inputs: Mapping[str, Schema | None]
    """Every tool's input schema, as its callers are shown it."""
    pii_types: Collection[str]

    def fields(
        self, tool: spec.ToolSpec, place: Place, inputs: Schema | None, outputs: Schema | None
    ) -> Iterator[TrustedField]:
        scope: dict[str, list[Schema | None]] = {"item": [None], "args": [inputs], "user": [USER]}
        for index, written in enumerate(tool.trusted_fields):
            if written.path is None:
                (place / index).error("give the field's 'path'")
                continue
            here, path = place / index, _path(written.path)
            named = list(path[: path.index(ANY)] if ANY in path else path)
            if "" in path:
                here.error("join a field's keys with dots, as in 'payees[].iban'")
            elif outputs and (reason := outputs.misspelling(named)):
                here.error(reason)
            when, named_in_request = (
                None if source is None else compile_expression(source, here / key, scope)
                for key in ("when", "named_in_request")
                for source in [getattr(written, key)]
            )
            only = self._types(written.only, here / "only", PHRASE)
            yield TrustedField(path, only, when, named_in_request, written.trust_echo)

    def arguments(
        self, tool: spec.ToolSpec, place: Place, inputs: Schema | None
    ) -> Iterator[TrustedArgument]:
        for name, trust in tool.trusted_arguments.items():
            here = place / name
            # Free text may be anywhere in the arguments, and then none is left unchecked.
            path = () if name == ANY and trust.only else _path(name) or (name,)
            if name == ANY and not trust.only:
                here.error("'*' is for free text; add 'only: [url, email]', or name the argument")
            elif inputs is not None or tool.input_schema is None:
                _require_closed(inputs.document if inputs else {}, path, here)
            for index, domain in enumerate(trust.domains):
                if not _DOMAIN.fullmatch(domain):
                    message = "write a domain such as example.com or '*.example.com'"
                    (here / "domains" / index).error(message)
            yield TrustedArgument(
                name,
                path,
                self._types(trust.only, here / "only"),
                frozenset(self._sources(trust, here)),
                frozenset(one for value in trust.values for one in given_as(value)),
                tuple(trust.domains),
                self._lookup(trust, here / "confirm_with"),
                denies=trust.otherwise == "deny",
            )

    @cached_property
    def _with_fields(self) -> frozenset[str]:
        return frozenset(name for name, entry in self.tools.items() if entry.spec.trusted_fields)

    def _sources(self, trust: spec.TrustSpec, place: Place) -> Iterator[str]:
        for key, needs in (("results_of", "trusted_fields"), ("approvals_of", "trusted_arguments")):
            for index, other in enumerate(getattr(trust, key) or ()):
                if other not in self.tools:
                    (place / key / index).error(unknown("tool", other, self.tools))
                elif not getattr(self.tools[other].spec, needs):
                    (place / key / index).error(f"give '{other}' some {needs}")
        yield from self._with_fields if trust.results_of is None else trust.results_of
        yield from map(approvals_source, trust.approvals_of)
        if trust.request:
            yield REQUEST

    def _types(self, only: list[str] | None, place: Place, *more: str) -> frozenset[str] | None:
        known = {URL, *more, *self.pii_types} - _NOT_IN_TEXT
        for index, name in enumerate(only or ()):
            if name not in known:
                (place / index).error(unknown("type of value", name, known))
        return frozenset(only) if only else None

    def _lookup(self, trust: spec.TrustSpec, place: Place) -> Lookup | None:
        if (written := trust.confirm_with) is None:
            return None
        call = compile_call(written, place, {"value": None}, self.inputs)
        if written.when is not None:
            scope = {"value": [None], "result": [None]}
            return Lookup(call, compile_expression(written.when, place / "when", scope))
        if written.tool in self.tools and written.tool not in self._with_fields:
            (place / "tool").error(f"give '{written.tool}' some trusted_fields, or add 'when'")
        return Lookup(call, None)


def _path(written: str) -> FieldPath:
    keys = written.strip().replace("[]", "").replace("[*]", "")
    return () if keys in _WHOLE_RESULT else tuple(keys.removeprefix(".").split("."))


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
