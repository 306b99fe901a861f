"""The argument for a file that an operation uploads."""

from __future__ import annotations

from typing import NamedTuple

from maf_gateway import media
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, prose
from maf_gateway.policy.importers.openapi.shapes import shape_of


class FileField(NamedTuple):
    schema: Json
    description: str


def whole_file() -> dict[str, Json]:
    properties = {
        "content_type": {"type": "string", "description": "The media type, such as image/png."},
        "text": {"type": "string", "description": "The content of a text file."},
        "base64": {"type": "string", "description": "Any other content, in place of text."},
    }
    named = {"filename": {"type": "string"}} | properties
    return {"type": "object", "properties": named, "additionalProperties": False}


def file_field(document: Document, schema: Json, encoding: dict[str, Json]) -> FileField | None:
    """None unless this field of a multipart body is a file, or a list of files."""
    shape, file = shape_of(document, schema, alternatives=True), whole_file()
    file["required"] = ["filename"]
    written = content = document.resolved(schema, "a schema")
    if "array" in shape.types:
        content, file = document.resolved(shape.items, "a schema"), {"type": "array", "items": file}
        shape = shape_of(document, content, alternatives=True)
    declared = str(encoding.get("contentType") or content.get("contentMediaType") or media.BINARY)
    # OpenAPI 3.1 has no `format: binary`. A file has a media type there, or no type at all.
    is_raw = "contentEncoding" not in content and (
        "contentMediaType" in content or content.keys() <= {"description", "title"}
    )
    is_binary = media.kind_of(media.read_type(declared)[0]) == "binary"
    if not (shape.binary or "file" in shape.types or (is_raw and is_binary)):
        return None
    return FileField(file, prose(written.get("description")))
