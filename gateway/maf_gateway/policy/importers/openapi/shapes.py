"""What a schema says about one value, seen through its $ref and allOf."""

from __future__ import annotations

from dataclasses import dataclass, field

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document
from maf_gateway.policy.importers.openapi.repairs import type_name

# These tie an object's fields together, or admit fields that have no name.
_OF_WHOLE_OBJECT = {
    "anyOf", "const", "dependentRequired", "dependentSchemas", "enum", "if", "maxProperties",
    "minProperties", "not", "oneOf", "patternProperties", "propertyNames",
}  # fmt: skip


@dataclass
class Shape:
    types: set[str] = field(default_factory=set)
    properties: dict[str, list[Json]] = field(default_factory=dict)
    required: dict[str, None] = field(default_factory=dict)
    items: Json = None
    read_only: bool = False
    binary: bool = False
    only_fields: bool = True
    """Its properties, and which of them are required, are all that it says."""

    def field_schema(self, name: str) -> Json:
        schemas = self.properties[name]
        return schemas[0] if len(schemas) == 1 else {"allOf": schemas}


def shape_of(document: Document, schema: Json, *, alternatives: bool = False) -> Shape:
    """With `alternatives`, it gathers what any branch of an anyOf or oneOf says as well."""
    shape, waiting, seen = Shape(), [schema], set()
    while waiting:
        part = waiting.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        _add(document, shape, document.mapping(part, "a schema"))
        for key in ("allOf", "anyOf", "oneOf") if alternatives else ("allOf",):
            waiting += reversed(document.sequence(part[key], key)) if key in part else ()
        if "$ref" in part:
            waiting.append(document.target(part["$ref"]))
    return shape


def _add(document: Document, shape: Shape, part: dict[str, Json]) -> None:
    if written := part.get("type"):
        listed = [written] if isinstance(written, str) else document.sequence(written, "a type")
        shape.types |= {type_name(name) for name in listed if isinstance(name, str)} - {"null"}
    if "properties" in part:
        shape.types |= set() if written else {"object"}
        for name, inner in document.mapping(part["properties"], "'properties'").items():
            shape.properties.setdefault(name, []).append(inner)
    if "items" in part:
        shape.types |= set() if written else {"array"}
        shape.items = part["items"]
    if isinstance(required := part.get("required"), list):
        shape.required |= {document.text(name, "a required name"): None for name in required}
    shape.read_only |= part.get("readOnly") is True
    shape.binary |= part.get("format") == "binary" or part.get("type") == "file"
    is_open = any(
        part.get(key, False) is not False
        for key in ("additionalProperties", "unevaluatedProperties")
    )
    shape.only_fields &= not is_open and not part.keys() & _OF_WHOLE_OBJECT


def read_only_fields(document: Document, shape: Shape) -> set[str]:
    return {n for n in shape.properties if shape_of(document, shape.field_schema(n)).read_only}
