"""Turns an operation's request body into arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument, styled
from maf_gateway.policy.importers.openapi.shapes import read_only_fields, shape_of
from maf_gateway.policy.importers.openapi.wire import checked_name

_JSON = "application/json"
_SUBTYPE = r"[a-z0-9][a-z0-9.+_-]{0,126}"
# In the order of preference.
_ENCODINGS = (
    ("json", re.compile(_JSON)),
    ("json", re.compile(rf"application/{_SUBTYPE}\+json|text/json")),
    ("form", re.compile(r"application/x-www-form-urlencoded")),
    ("json", re.compile(r"(application|\*)/\*(\+json)?")),
    ("text", re.compile(rf"text/{_SUBTYPE}|application/({_SUBTYPE}\+)?(xml|yaml|x-ndjson)")),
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
    encoding, media_type = _choose(list(offered))
    media = document.mapping(offered[media_type], "a media type")
    schema = media.get("schema")
    shape = shape_of(document, schema)
    if shape.binary:
        raise _binary(media_type)
    if encoding == "form":
        return Body("form", fields=_form_fields(document, media))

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
    # With the other methods, the gateway always sends a body.
    required = written.get("required") is True or operation.method not in ("GET", "DELETE")
    whole = Argument("body", "body", schema, required, prose(written.get("description")))
    return Body(encoding, content_type, whole=whole)


def _choose(offered: list[str]) -> tuple[str, str]:
    for encoding, pattern in _ENCODINGS:
        for media_type in offered:
            if pattern.fullmatch(media_type):
                return encoding, media_type
    for media_type in offered:
        if not media_type.startswith("multipart/"):
            raise _binary(media_type)
    raise Unsupported("its body is multipart, which the gateway does not send")


def _binary(media_type: str) -> Unsupported:
    return Unsupported(
        f"its body is binary ({quoted(media_type)}) and cannot be scanned; to allow that, write "
        "the tool with 'body: binary' and 'pii: off'"
    )


def _form_fields(document: Document, media: dict[str, Json]) -> list[Argument]:
    certain = shape_of(document, media.get("schema"))
    shape = shape_of(document, media.get("schema"), alternatives=True)
    if not shape.properties and (not shape.only_fields or shape.types - {"object"}):
        raise Unsupported("its form declares no fields")
    if not shape.only_fields:
        document.note("the form takes its declared fields, and each is checked by itself")
    encodings = document.mapping(media.get("encoding"), "'encoding'")
    arguments, read_only = [], read_only_fields(document, shape)
    for name in (name for name in shape.properties if name not in read_only):
        if name in certain.properties:
            schema = certain.field_schema(name)
        else:
            schema = {"anyOf": shape.properties[name]}
        encoding = document.mapping(encodings.get(name), "a field's encoding")
        written = {key: value for key, value in encoding.items() if key in ("style", "explode")}
        if not written and shape_of(document, schema).types == {"object"}:
            written = {"content": {_JSON: {"schema": schema}}}
        required = name in certain.required
        arguments += styled(document, name, "body", written | {"schema": schema}, required)
    return arguments
