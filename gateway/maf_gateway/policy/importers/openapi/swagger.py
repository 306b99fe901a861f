"""Rewrites Swagger 2.0 as OpenAPI 3.0, which the rest of the importer reads.

Schemas stay where they are, so each $ref keeps its target.
"""

from __future__ import annotations

from contextlib import suppress

from maf_gateway import media
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, quoted

_MULTIPART = "multipart/form-data"
_NOT_OF_SCHEMA = {"allowEmptyValue", "collectionFormat", "description", "in", "name", "required"}
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def converted_root(root: dict[str, Json]) -> dict[str, Json]:
    """Its operations are converted one by one, so that a faulty one is skipped alone."""
    schemes, components = root.get("securityDefinitions"), root.get("components")
    if isinstance(schemes, dict):
        schemes = {name: _scheme(scheme) for name, scheme in schemes.items()}
    return root | {
        "openapi": "3.0",
        "servers": [{"url": root.get("basePath")}],
        "components": (components if isinstance(components, dict) else {})
        | {"securitySchemes": schemes},
    }


def _scheme(written: Json) -> Json:
    match written:
        case {"type": "basic"}:
            return written | {"type": "http", "scheme": "basic"}
        case {"type": "oauth2", "flow": "application"}:
            return written | {"flows": {"clientCredentials": {}}}
    return written


def converted_operation(
    document: Document, written: dict[str, Json], shared: Json
) -> dict[str, Json]:
    """The result includes `shared`, the parameters of the operation's path."""
    listed: dict[tuple[str, str], dict[str, Json]] = {}
    for parameters in (shared, written.get("parameters")):
        for entry in document.sequence(parameters, "'parameters'"):
            parameter = document.resolved(entry, "a parameter")
            location = document.text(parameter.get("in"), "a parameter's 'in'").lower()
            name = "" if location == "body" else parameter.get("name")
            listed[location, document.text(name, "a parameter's name")] = parameter

    body = listed.pop(("body", ""), None)
    form = {name: p for (location, name), p in listed.items() if location == "formdata"}
    consumes = _media_types(document, written, "consumes")
    if body and form:
        raise Unsupported("it has both a body and form parameters")
    if body:
        content = {name: {"schema": body.get("schema")} for name in consumes}
        body = {"description": body.get("description"), "required": body.get("required")}
        body["content"] = content
    return written | {
        "parameters": [
            parameter | _style(parameter, location) | {"schema": _schema(parameter)}
            for (location, _), parameter in listed.items()
            if location != "formdata"
        ],
        "requestBody": _form(form, consumes) if form else body,
        "responses": _responses(document, written),
    }


def _media_types(document: Document, operation: dict[str, Json], key: str) -> list[str]:
    written = operation.get(key, document.root.get(key))
    listed = [written] if isinstance(written, str) else document.sequence(written, quoted(key))
    return [document.text(name, "a media type") for name in listed] or [media.JSON]


def _schema(parameter: dict[str, Json]) -> Json:
    if "schema" in parameter:
        return parameter["schema"]
    schema = {key: value for key, value in parameter.items() if key not in _NOT_OF_SCHEMA}
    if _is_file(schema):
        return schema | {"type": "string", "format": "binary"}
    if _is_file(schema.get("items")):
        return schema | {"items": {"type": "string", "format": "binary"}}
    return {"type": ["string", "number", "boolean"]} | schema


def _is_file(schema: Json) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "file"


def _style(parameter: dict[str, Json], location: str) -> dict[str, Json]:
    """Unlike OpenAPI 3, Swagger joins a list with commas unless it says otherwise."""
    if parameter.get("type") != "array":
        return {}
    written = str(parameter.get("collectionFormat"))
    usual = "simple" if location in ("path", "header") else "form"
    return {"style": _STYLES.get(written, usual), "explode": written == "multi"}


def _form(fields: dict[str, dict[str, Json]], consumes: list[str]) -> dict[str, Json]:
    has_file = any(_is_file(p) or _is_file(p.get("items")) for p in fields.values())
    offered = {media.read_type(name)[0] for name in consumes} & {_MULTIPART, media.FORM}
    properties = {
        name: {"description": p.get("description")} | schema
        for name, p in fields.items()
        if isinstance(schema := _schema(p), dict)
    }
    required = [name for name, p in fields.items() if p.get("required") is True]
    described = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _style(p, "formdata") for name, p in fields.items()},
    }
    media_type = _MULTIPART if has_file or offered == {_MULTIPART} else media.FORM
    return {"required": bool(required), "content": {media_type: described}}


def _responses(document: Document, operation: dict[str, Json]) -> dict[str, Json]:
    """A request needs none of them, so one that is faulty is passed over."""
    converted = {}
    with suppress(Unsupported):
        produces = _media_types(document, operation, "produces")
        for status, entry in document.mapping(operation.get("responses"), "'responses'").items():
            with suppress(Unsupported):
                response = document.resolved(entry, "a response")
                schema = response.get("schema")
                if _is_file(schema):
                    schema = {"type": "string", "format": "binary"}
                content = {name: {"schema": schema} for name in produces}
                document.spend(len(content))
                converted[status] = response | {"content": content}
    return converted
