"""Turns an operation's request body into arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose
from maf_gateway.policy.importers.openapi.files import file_field, whole_file
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument, needs_nesting, styled
from maf_gateway.policy.importers.openapi.shapes import read_only_fields, shape_of
from maf_gateway.policy.importers.openapi.wire import checked_name

_JSON = "application/json"
_JSON_PATCH = "application/json-patch+json"
_MULTIPART = "multipart/form-data"
_SUBTYPE = r"[a-z0-9][a-z0-9.+_-]{0,126}"
_ONE_TYPE = re.compile(rf"(?!multipart/|application/octet-stream){_SUBTYPE}/{_SUBTYPE}")
# In the order of preference.
_ENCODINGS = (
    ("json", re.compile(_JSON)),
    ("json", re.compile(rf"application/{_SUBTYPE}\+json|text/json|application/x-amz-json-[0-9.]+")),
    ("form", re.compile(r"application/x-www-form-urlencoded")),
    ("json", re.compile(r"(application|\*)/\*(\+json)?")),
    ("text", re.compile(rf"text/{_SUBTYPE}|application/({_SUBTYPE}\+)?(xml|yaml|x-ndjson)")),
    ("multipart", re.compile(_MULTIPART)),
)


@dataclass(frozen=True)
class Body:
    encoding: str = "json"
    content_type: str | None = None
    fields: list[Argument] = field(default_factory=list)
    whole: Argument | None = None
    """Used instead of the fields."""


def request_body(document: Document, operation: Operation) -> Body:
    written = document.resolved(operation.written.get("requestBody"), "the request body")
    content = document.mapping(written.get("content"), "the request body's content")
    offered = {
        document.text(name, "a media type").partition(";")[0].strip().lower(): media
        for name, media in content.items()
    }
    if not offered:
        return Body()
    encoding, media_type = _choose(document, offered)
    media = document.mapping(offered[media_type], "a media type")
    if encoding in ("form", "multipart"):
        return _form(document, encoding, media)
    schema, description = media.get("schema"), prose(written.get("description"))
    shape = shape_of(document, schema)
    # With the other methods, the gateway always sends a body.
    required = written.get("required") is True or operation.method not in ("GET", "DELETE")
    if encoding == "binary" or shape.binary:
        # Where the document leaves the type open, the caller gives it.
        is_open = len(offered) > 1 or not _ONE_TYPE.fullmatch(media_type)
        content_type = None if is_open else media_type
        whole = Argument("body", "body", whole_file(), required, description)
        return Body("binary", content_type, whole=whole)

    content_type = None if media_type == _JSON or "*" in media_type else media_type
    if encoding == "json" and shape.types == {"object"} and shape.properties and shape.only_fields:
        read_only = read_only_fields(document, shape)
        schemas = {name: shape.field_schema(name) for name in shape.properties}
        fields = [
            Argument(checked_name(name), "body", schemas.get(name), name in shape.required)
            for name in schemas | shape.required
            if name not in read_only
        ]
        return Body("json", content_type, fields)
    if encoding == "text" and shape.types != {"string"}:
        schema = {"type": "string", "contentMediaType": media_type}
    whole = Argument("body", "body", schema, required, description)
    return Body(encoding, content_type, whole=whole)


def _choose(document: Document, offered: dict[str, Json]) -> tuple[str, str]:
    def schema_of(media_type: str) -> Json:
        return document.mapping(offered.get(media_type), "a media type").get("schema")

    # No other encoding could carry its files.
    parts = shape_of(document, schema_of(_MULTIPART), alternatives=True).properties
    if any(file_field(document, {"anyOf": schemas}, {}) for schemas in parts.values()):
        return "multipart", _MULTIPART
    # A JSON Patch is a list. Some documents give one schema, an object, for every kind of patch.
    is_list = "array" in shape_of(document, schema_of(_JSON_PATCH)).types
    preferred = sorted(offered, key=lambda name: name == _JSON_PATCH and not is_list)
    for encoding, pattern in _ENCODINGS:
        for media_type in preferred:
            if pattern.fullmatch(media_type):
                return encoding, media_type
    return "binary", preferred[0]


def _form(document: Document, encoding: str, media: dict[str, Json]) -> Body:
    certain = shape_of(document, media.get("schema"))
    shape = shape_of(document, media.get("schema"), alternatives=True)
    if not shape.properties and (
        not shape.only_fields or shape.types - {"object"} or encoding == "multipart"
    ):
        raise Unsupported(f"its {encoding} body declares no fields")
    if not shape.only_fields:
        document.note("the form takes its declared fields, and each is checked by itself")
    encodings = document.mapping(media.get("encoding"), "'encoding'")
    fields, read_only = {}, read_only_fields(document, shape)
    for name in (name for name in shape.properties if name not in read_only):
        is_certain = name in certain.properties
        schema = certain.field_schema(name) if is_certain else {"anyOf": shape.properties[name]}
        fields[name] = document.mapping(encodings.get(name), "a field's encoding") | {
            "schema": schema
        }

    arguments, nests = [], needs_nesting(document, fields.values())
    for name, given in fields.items():
        schema, required = given["schema"], name in certain.required
        if encoding == "multipart" and (file := file_field(document, schema, given)):
            arguments.append(
                Argument(checked_name(name), "body", file.schema, required, file.description)
            )
            continue
        written = {k: v for k, v in given.items() if k in ("style", "explode", "allowReserved")}
        if not written and shape_of(document, schema).types == {"object"}:
            written = {"content": {_JSON: {"schema": schema}}}
        arguments += styled(document, name, "body", written | {"schema": schema}, required, nests)
    return Body(encoding, fields=arguments)
