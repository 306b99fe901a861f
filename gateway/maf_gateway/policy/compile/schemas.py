"""Input and output schemas, written in shorthand or as JSON Schema."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jsonschema_rs

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.keywords import SWITCH_POINT, SwitchPoint, UniqueItems
from maf_gateway.policy.compile.recursion import without_recursion
from maf_gateway.policy.diagnostics import Place, closest_match, unknown

MAX_BREACHES = 100
PRECONDITIONS = ("If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since")
"""Arguments that no schema needs to declare."""

# The validator builds all of a value's errors at once, and they take far more room than it does.
_MOST_BYTES_SEARCHED = 32 * 1024
_MOST_VALUES_SEARCHED = 16 * 1024

_MISFIT = "it does not fit its schema"
_TYPES = {"string": "string", "integer": "integer", "float": "number", "boolean": "boolean"}
_SHORTHAND = [*_TYPES, *(f"optional_{word}" for word in _TYPES)]
_JSON_TYPES = ["object", "array", "string", "integer", "number", "boolean", "null"]

_HOLD_ONE = {
    "additionalItems", "additionalProperties", "contains", "contentSchema", "else", "if", "items",
    "not", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_HOLD_LIST = {"allOf", "anyOf", "items", "oneOf", "prefixItems"}
_HOLD_NAMED = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}
_REPEATED = _HOLD_ONE - {"contentSchema", "else", "if", "not", "then"} | {"patternProperties"}
_STRUCTURAL = {"$ref", "$schema", "allOf", "anyOf", "oneOf", "properties", "type"}
_KEYWORDS = _HOLD_ONE | _HOLD_LIST | _HOLD_NAMED | _STRUCTURAL | {
    "$anchor", "$comment", "$dynamicAnchor", "$dynamicRef", "$id", "const", "contentEncoding",
    "contentMediaType", "default", "dependencies", "dependentRequired", "deprecated", "description",
    "discriminator", "enum", "example", "examples", "exclusiveMaximum", "exclusiveMinimum",
    "externalDocs", "format", "maxContains", "maximum", "maxItems", "maxLength", "maxProperties",
    "minContains", "minimum", "minItems", "minLength", "minProperties", "multipleOf", "pattern",
    "readOnly", "required", "title", "uniqueItems", "writeOnly", "xml",
}  # fmt: skip


@dataclass(frozen=True)
class Schema:
    document: dict[str, Any]
    validator: jsonschema_rs.Validator
    explainer: jsonschema_rs.Validator
    """Says why a value does not fit. Ask the validator only whether it does."""

    def fits(self, value: Json, size: int) -> bool:
        is_small = size < _MOST_BYTES_SEARCHED
        return (self.validator if is_small else self._interruptible).is_valid(value)

    @cached_property
    def _interruptible(self) -> jsonschema_rs.Validator:
        return _validator(_with_switch_points(self.document))

    @cached_property
    def _interruptible_explainer(self) -> jsonschema_rs.Validator:
        return _validator(_with_switch_points(without_recursion(self.document)))

    def errors(self, value: Json) -> Iterator[jsonschema_rs.ValidationError]:
        """Of a large value, the first alone, or none if finding it could take too much room."""
        if len(encoded := jsondata.encode(value)) <= _MOST_BYTES_SEARCHED:
            yield from self.explainer.iter_errors(value)
            return
        # An error of `anyOf` or `oneOf` holds every error of every branch.
        if encoded.count(b",") > _MOST_VALUES_SEARCHED:
            written = jsondata.encode(self.document)
            if b'"anyOf"' in written or b'"oneOf"' in written:
                return
        try:
            self._interruptible_explainer.validate(value)
        except jsonschema_rs.ValidationError as error:
            yield error

    def breaches(self, value: Json, size: int = 0) -> list[dict[str, str]]:
        """Each field that breaks the schema, and how. No message quotes a value."""
        if self.fits(value, size):
            return []
        found = (
            {"field": ".".join(map(str, [*error.instance_path, *key])), "message": message}
            for error in self.errors(value)
            for key, message in _describe(error)
        )
        return list(itertools.islice(found, MAX_BREACHES)) or [{"field": "", "message": _MISFIT}]

    def misspelling(self, path: list[str]) -> str | None:
        """An error message if the schema has no field at `path`."""
        if len(path) == 1 and path[0] in PRECONDITIONS:
            return None
        schema = self.document
        for step in path:
            while isinstance(schema.get("items"), dict):
                schema = schema["items"]
            declared = schema.get("properties")
            if not isinstance(declared, dict) or schema.keys() & (_HOLD_LIST | {"$ref", "if"}):
                return None
            if step not in declared:
                closed = schema.get("additionalProperties") is False
                if "patternProperties" not in schema and (closed or closest_match(step, declared)):
                    return unknown("field", step, declared)
                return None
            if not isinstance(schema := declared[step], dict):
                return None
        return None


def _describe(error: jsonschema_rs.ValidationError) -> list[tuple[list[str], str]]:
    kinds = jsonschema_rs.ValidationErrorKind
    if isinstance(error.kind, kinds.Required):
        return [([error.kind.property], "it is required")]
    if isinstance(error.kind, kinds.AdditionalProperties | kinds.UnevaluatedProperties):
        return [([key], "no such field") for key in error.kind.unexpected[:MAX_BREACHES]]
    if list(error.schema_path)[-1:] == ["not"] and error.message.startswith('{"not":{"$'):
        return [([], _MISFIT)]
    return [([], error.message)]


def compile_schema(written: dict[str, Any], place: Place, *, is_input: bool) -> Schema | None:
    errors_before = len(place.errors)
    if _is_shorthand(written, is_input):
        document = _expand(written, place, is_input)
    else:
        document = written
        _check_keywords(document, place)
        if is_input and document.get("type", "object") != "object":
            (place / "type").error("arguments are a JSON object; write 'type: object'")
    if len(place.errors) > errors_before:
        return None
    try:
        document = jsondata.decode(encoded := jsondata.encode(document))
        validator = _validator(document)
        closed = without_recursion(document) if b'"$' in encoded else document
        explainer = validator if closed == document else _validator(closed)
    except jsonschema_rs.ValidationError as error:
        hint = "; fix the pattern, with no lookaround or backreference" * ("regex" in error.message)
        place.within(error.instance_path).error(f"not a valid schema: {error.message}{hint}")
    except (jsonschema_rs.ReferencingError, TypeError, ValueError) as error:
        place.error(f"not a valid schema: {error}")
    else:
        return Schema(document, validator, explainer)
    return None


def _validator(document: Json) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        document,
        validate_formats=True,
        offline=True,
        mask="the value",
        pattern_options=jsonschema_rs.RegexOptions(),
        keywords={"uniqueItems": UniqueItems, SWITCH_POINT: SwitchPoint},
    )


def _with_switch_points(schema: Json, holder: str = "") -> Json:
    """Marks each subschema that applies to any number of items or fields."""
    if isinstance(schema, list):
        return [_with_switch_points(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    marked = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_NAMED and isinstance(value, dict):
            marked[key] = {name: _with_switch_points(inner, key) for name, inner in value.items()}
        elif key in _HOLD_ONE or key in _HOLD_LIST:
            marked[key] = _with_switch_points(value, key)
    return marked | {SWITCH_POINT: True} if holder in _REPEATED else marked


def _is_shorthand(written: dict[str, Any], is_input: bool) -> bool:
    if list(written) == ["type"] and written["type"] in _JSON_TYPES and not is_input:
        return False
    return not written.keys() & _STRUCTURAL or all(
        isinstance(word, str) and word.lower() in _SHORTHAND for word in written.values()
    )


def _expand(written: dict[str, Any], place: Place, is_input: bool) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    required = []
    for name, value in written.items():
        word = str(value).lower()
        if not isinstance(value, str) or word in ("array", "object", "list", "dict"):
            (place / name).error(
                f"'{name}' needs one of {', '.join(_TYPES)}. For more, write the whole schema "
                "as JSON Schema, starting with 'type: object'"
            )
        elif word not in _SHORTHAND:
            (place / name).error(unknown("type", value, _SHORTHAND))
        elif word in _TYPES:
            properties[name] = {"type": _TYPES[word]}
            required.append(name)
        else:
            properties[name] = {"type": [_TYPES[word.removeprefix("optional_")], "null"]}
    closed = {"additionalProperties": False} if is_input else {}
    return {"type": "object", "properties": properties, "required": required, **closed}


def _check_keywords(schema: Any, root: Place, *path: str | int) -> None:
    """JSON Schema ignores a keyword that it does not know, so a typo would switch a check off."""
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if error := _keyword_error(key, value):
            root.within([*path, key]).error(error)
        elif key in _HOLD_LIST and isinstance(value, list):
            for index, inner in enumerate(value):
                _check_keywords(inner, root, *path, key, index)
        elif key in _HOLD_NAMED and isinstance(value, dict):
            for name, inner in value.items():
                _check_keywords(inner, root, *path, key, name)
        elif key in _HOLD_ONE:
            _check_keywords(value, root, *path, key)


def _keyword_error(key: Any, value: Any) -> str | None:
    if key == "nullable":
        return "'nullable' is not JSON Schema; write 'type: [string, \"null\"]'"
    if key not in _KEYWORDS and not str(key).startswith("x-"):
        return unknown("schema keyword", key, _KEYWORDS)
    if key == "type" and isinstance(value, str) and value not in _JSON_TYPES:
        return unknown("JSON Schema type", value, _JSON_TYPES)
    return None


def record_of(*fields: str) -> Schema:
    """The schema of an object that has these fields and no others."""
    document = {"properties": dict.fromkeys(fields, True), "additionalProperties": False}
    validator = _validator(document)
    return Schema(document, validator, validator)
