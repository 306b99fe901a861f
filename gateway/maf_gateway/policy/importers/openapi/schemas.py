"""Translates OpenAPI's schemas into the JSON Schema that the policy loader accepts."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import jsonschema_rs

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import (
    MAX_OPERATION_VALUES,
    Document,
    Unsupported,
    measure,
    prose,
    quoted,
)
from maf_gateway.policy.importers.openapi.repairs import is_nullable, repaired
from maf_gateway.policy.importers.openapi.shapes import read_only_fields, shape_of
from maf_gateway.policy.importers.writing import safe_name
from maf_gateway.policy.load.files import MAX_DEPTH

# Keywords that hold schemas: for the value itself, and for the values inside it.
_SAME_VALUE = {"allOf", "anyOf", "dependentSchemas", "else", "if", "not", "oneOf", "then"}
_ONE = {
    "additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then",
    "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED = {"dependentSchemas", "patternProperties", "properties"}
_COPIED = {
    "const", "contentEncoding", "contentMediaType", "default", "dependentRequired", "deprecated",
    "enum", "exclusiveMaximum", "exclusiveMinimum", "format", "maxContains", "maximum", "maxItems",
    "maxLength", "maxProperties", "minContains", "minimum", "minItems", "minLength",
    "minProperties", "multipleOf", "type", "uniqueItems",
}  # fmt: skip
_TEXT = {"title": str, "description": str, "examples": list}
_ANNOTATIONS = {"default", "deprecated", *_TEXT}
_COMBINING = ("allOf", "anyOf", "oneOf")

_LONGEST_PATTERN = 2000
_MOST_REPEATED = 40
_DEEPEST_INLINED = 12


_Key = tuple[int, bool]


@dataclass
class _Definition:
    name: str
    written: Json
    is_part: bool = False
    """It describes some of an object's fields, and another schema describes the rest."""
    schema: dict[str, Json] = field(default_factory=dict)
    uses: list[dict[str, Json]] = field(default_factory=list)
    refers_to: set[_Key] = field(default_factory=set)
    same_value: list[_Key] = field(default_factory=list)
    """The definitions that it applies to its own value."""


def json_schema(written: dict[str, Json]) -> tuple[dict[str, Json], list[str]]:
    """A tool's own input schema, of any draft, and where the result differs from it.

    It raises Unsupported, with the reason, if the schema cannot be checked.
    """
    if measure(written)[1] > MAX_DEPTH:
        raise Unsupported(f"its schema nests deeper than {MAX_DEPTH} levels")
    document = Document(written)
    schemas = Schemas(document, standalone=True)
    schema = schemas.translate(written)
    definitions = schemas.definitions()
    whole = {"type": "object"} | schema | ({"$defs": definitions} if definitions else {})
    return whole, list(document.notes)


class Schemas:
    """Translates the schemas of one tool. Each target of a $ref is translated once."""

    def __init__(self, document: Document, *, standalone: bool = False) -> None:
        self._document = document
        self._standalone = standalone
        """It was written for a model to read, so its text and its readOnly fields are kept."""
        self._definitions: dict[_Key, _Definition] = {}
        self._names: set[str] = set()
        self._waiting: list[_Definition] = []
        self._current = _Definition("", None)
        self._dropped_patterns = 0

    def translate(self, written: Json) -> dict[str, Json]:
        """The result is complete once `definitions` has run."""
        return self._schema(written, same_value=True)

    def definitions(self) -> dict[str, Json]:
        """The tool's $defs: what recurs, or is large and shared. The rest is written in place."""
        # The list grows as it is read, so that a chain of references needs no recursion.
        for definition in self._waiting:
            self._current = definition
            definition.schema = self._schema(definition.written, True, definition.is_part)
        self._check_loops()
        kept = dict(self._definitions)
        for key, definition in reversed(self._definitions.items()):
            if any(inner in kept for inner in definition.refers_to):
                continue
            values, depth = measure(definition.schema)
            if depth > _DEEPEST_INLINED or (len(definition.uses) > 1 and values > _MOST_REPEATED):
                continue
            del kept[key]
            for use in definition.uses:
                del use["$ref"]
                beside = dict(use)
                use.clear()
                use.update(definition.schema | beside)
        return {definition.name: definition.schema for definition in kept.values()}

    def _check_loops(self) -> None:
        """Either kind would stall the gateway while it validates a single call."""
        graph = {key: definition.same_value for key, definition in self._definitions.items()}
        visits: dict[_Key, int] = {}
        try:
            for key in TopologicalSorter(graph).static_order():
                visits[key] = 1 + sum(visits[inner] for inner in graph[key])
                if visits[key] > MAX_OPERATION_VALUES:
                    raise Unsupported(f"one value meets over {MAX_OPERATION_VALUES:,} schemas")
        except CycleError as error:
            name = self._definitions[error.args[1][0]].name
            raise Unsupported(f"the schema '{name}' is defined as itself, without end") from None

    def _schema(self, written: Json, same_value: bool, is_part: bool = False) -> dict[str, Json]:
        if isinstance(written, bool):
            return {} if written else {"not": {}}
        shown_as_null = id(written) in self._document.shown_as_null
        written = repaired(self._document.mapping(written, "a schema"))
        if "$dynamicRef" in written or "$recursiveRef" in written:
            raise Unsupported("a schema has a dynamic reference")
        schema: dict[str, Json] = {}
        if not (self._document.is_3_0 and "$ref" in written):
            is_part = is_part or _combines_fields(written)
            schema = self._keywords(self._for_requests(written), same_value, is_part)
        if self._standalone:
            schema |= {k: written[k] for k, kind in _TEXT.items() if type(written.get(k)) is kind}
        elif description := prose(written.get("description")):
            self._document.spend(measure(description)[0])
            schema["description"] = description
        if "$ref" in written:
            use = self._use(written["$ref"], same_value, is_part)
            if schema.keys() <= _ANNOTATIONS:
                use.update(schema)
                schema = use
            else:
                schema["allOf"] = [use, *schema.get("allOf", ())]
        return _or_null(schema) if shown_as_null or is_nullable(written) else schema

    def _keywords(
        self, written: dict[str, Json], same_value: bool, is_part: bool
    ) -> dict[str, Json]:
        schema: dict[str, Json] = {}
        for key, value in written.items():
            dropped = self._dropped_patterns
            applies_here = same_value and key in _SAME_VALUE
            self._keyword(schema, key, value, applies_here, is_part and key in _COMBINING)
            # Without its pattern, a condition would hold for values that it does not mean.
            if key in ("if", "not") and self._dropped_patterns > dropped:
                del schema[key]
        named = schema.get("patternProperties", {})
        unmatched = [pattern for pattern in named if not self._enforces(pattern)]
        for pattern in unmatched:
            del named[pattern]
        # Vendors close each part of an object, and mean to close the whole.
        if unmatched or (is_part and schema.get("additionalProperties") is False):
            schema.pop("additionalProperties", None)
        # Vendors' branches often overlap, and the API tells them apart by other means.
        if branches := schema.pop("oneOf", None):
            if "anyOf" in schema:
                schema.setdefault("allOf", []).append({"anyOf": branches})
            else:
                schema["anyOf"] = branches
        return schema

    def _for_requests(self, written: dict[str, Json]) -> dict[str, Json]:
        """A readOnly property is for answers, even where it is listed as required."""
        if self._standalone or not written.keys() & {"properties", "allOf"}:
            return written
        unwanted = read_only_fields(self._document, shape_of(self._document, written))
        return self._without(written, unwanted) if unwanted else written

    def _without(self, written: Json, names: set[str]) -> Json:
        if not isinstance(written, dict):
            return written
        kept = dict(written)
        if isinstance(properties := kept.get("properties"), dict):
            kept["properties"] = {k: v for k, v in properties.items() if k not in names}
            # A client sends back the object that it read, so a closed one must admit them.
            if kept.get("additionalProperties") is False:
                kept["properties"] |= {name: True for name in properties if name in names}
        if isinstance(required := kept.get("required"), list):
            kept["required"] = [name for name in required if str(name) not in names]
        if isinstance(parts := kept.get("allOf"), list):
            kept["allOf"] = [self._without(part, names) for part in parts]
        return kept

    def _keyword(
        self, schema: dict[str, Json], key: str, value: Json, same_value: bool, is_part: bool
    ) -> None:
        document = self._document
        if key in _ONE:
            schema[key] = value if isinstance(value, bool) else self._schema(value, same_value)
        elif key in _LISTED:
            if listed := document.sequence(value, key):
                schema[key] = [self._schema(inner, same_value, is_part) for inner in listed]
        elif key in _NAMED:
            schema[key] = {
                document.text(name, "a name"): self._schema(inner, same_value)
                for name, inner in document.mapping(value, f"'{key}'").items()
            }
        elif key == "required" and isinstance(value, list) and value:
            schema[key] = list({document.text(name, "a required name"): None for name in value})
        elif key == "pattern" and value is not None:
            if self._enforces(pattern := document.text(value, "a pattern")):
                schema[key] = pattern
        elif key in _COPIED and (value is not None or key in ("const", "default")):
            document.spend(measure(value)[0])
            if isinstance(value, float) and not math.isfinite(value):
                document.note(f"'{key}: {value}' is left out, since JSON has no such number")
            else:
                schema[key] = value

    def _enforces(self, pattern: str) -> bool:
        if _is_linear(pattern):
            return True
        self._document.note(f"the pattern {quoted(pattern)} is not enforced")
        self._dropped_patterns += 1
        return False

    def _use(self, reference: Json, same_value: bool, is_part: bool) -> dict[str, Json]:
        target = self._document.target(reference)
        if (definition := self._definitions.get(key := (id(target), is_part))) is None:
            name = safe_name(reference.rpartition("/")[2].replace("#", "root"), ())
            if name in self._names:
                name = safe_name(f"{name[:50]}_{len(self._names)}", self._names)
            self._names.add(name)
            definition = self._definitions[key] = _Definition(name, target, is_part)
            self._waiting.append(definition)
        self._current.refers_to.add(key)
        if same_value:
            self._current.same_value.append(key)
        definition.uses.append(use := {"$ref": f"#/$defs/{definition.name}"})
        return use


def _combines_fields(written: dict[str, Json]) -> bool:
    """Whether more than one schema may name fields of the same object."""
    sources = sum(bool(written.get(key)) for key in ("properties", "$ref", "anyOf", "oneOf"))
    if isinstance(parts := written.get("allOf"), list):
        naming = {"properties", "$ref", *_COMBINING}
        sources += sum(isinstance(part, dict) and bool(part.keys() & naming) for part in parts)
    return sources > 1


def _or_null(schema: dict[str, Json]) -> dict[str, Json]:
    if schema.keys() & {"$ref", "const", *_SAME_VALUE}:
        return {"anyOf": [schema, {"type": "null"}]}
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema:
            listed = schema[key] if isinstance(schema[key], list) else [schema[key]]
            schema[key] = listed if null in listed else [*listed, null]
    return schema


@functools.lru_cache(maxsize=1024)
def _is_linear(pattern: str) -> bool:
    if len(pattern) > _LONGEST_PATTERN:
        return False
    try:
        options = jsonschema_rs.RegexOptions()
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
    except jsonschema_rs.ValidationError:
        return False
    return True
