"""Turns an operation's parameters into arguments, each with its place in the request."""

from __future__ import annotations

from dataclasses import dataclass

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.security import Credentials
from maf_gateway.policy.importers.openapi.shapes import Shape, read_only_fields, shape_of
from maf_gateway.policy.importers.openapi.wire import checked_name, is_free_header, placeholders

_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_STYLES = {
    "path": {"simple"},
    "header": {"simple"},
    "query": {"form", "spaceDelimited", "pipeDelimited", "deepObject"},
    "body": {"form", "spaceDelimited", "pipeDelimited", "deepObject"},
}
# OpenAPI says to ignore a parameter with one of the first three names. The gateway sends the last.
_IGNORED_HEADERS = {"accept", "authorization", "content-type", "idempotency-key"}


@dataclass(frozen=True)
class Argument:
    wire_name: str
    location: str
    schema: Json
    required: bool
    description: str = ""
    separator: str | None = None


class CannotSend(Unsupported):
    """An operation can do without such a value, if it is optional."""


def parameter_arguments(
    document: Document, operation: Operation, credentials: Credentials
) -> list[Argument]:
    in_path = placeholders(operation.path)
    parameters: dict[tuple[str, str], dict[str, Json]] = {
        ("path", name): {"name": name, "schema": {"type": "string"}} for name in in_path
    }
    for owner in (operation.path_item, operation.written):
        for written in document.sequence(owner.get("parameters"), "'parameters'"):
            parameter = document.resolved(written, "a parameter")
            name = document.text(parameter.get("name"), "a parameter's name")
            location = document.text(parameter.get("in"), f"'in' of {quoted(name)}").lower()
            if location not in ("path", "query", "header", "cookie"):
                raise Unsupported(f"OpenAPI 3 has no parameter in {quoted(location)}")
            if location != "path" or name in in_path:
                parameters[location, name.lower() if location == "header" else name] = parameter

    arguments = []
    for (location, name), parameter in parameters.items():
        ignored = location == "header" and name in _IGNORED_HEADERS
        if not ignored and not credentials.fills(location, name):
            required = location == "path" or parameter.get("required") is True
            arguments += styled(document, str(parameter["name"]), location, parameter, required)
    return arguments


def styled(
    document: Document, name: str, location: str, parameter: dict[str, Json], required: bool
) -> list[Argument]:
    """The arguments that carry a parameter, or a form's field, in its style."""
    try:
        return _styled(document, checked_name(name), location, parameter, required)
    except CannotSend as reason:
        if required:
            raise Unsupported(f"it requires {quoted(name)}, but {reason}") from None
        document.note(f"{quoted(name)} is left out: {reason}")
        return []


def _styled(
    document: Document, name: str, location: str, parameter: dict[str, Json], required: bool
) -> list[Argument]:
    if location == "cookie":
        raise CannotSend("an agent cannot set a cookie")
    if location == "header" and not is_free_header(name):
        raise CannotSend("an agent cannot set this header")
    description = prose(parameter.get("description"))
    if content := document.mapping(parameter.get("content"), "a parameter's content"):
        media_type, media = next(iter(content.items()))
        schema = document.mapping(media, "a media type").get("schema")
        is_object = shape_of(document, schema, alternatives=True).types == {"object"}
        if location == "path" or "json" not in media_type or not is_object:
            raise CannotSend("its content is not a JSON object in a query, header or form")
        return [Argument(name, location, schema, required, description)]

    schema = parameter.get("schema", {"type": ["string", "number", "boolean"]})
    default_style = "simple" if location in ("path", "header") else "form"
    style = document.text(parameter.get("style", default_style), "a style")
    explode = parameter.get("explode", style == "form") is True
    if style not in _STYLES[location]:
        raise CannotSend(f"the style {quoted(style)} is not supported there")
    shape = shape_of(document, schema, alternatives=True)
    if "object" in shape.types:
        if style != "deepObject" and not (style == "form" and explode):
            raise CannotSend("an object cannot be sent in this style")
        prefix = name if style == "deepObject" else None
        return _spread(document, shape_of(document, schema), prefix, location, required)
    separator = None
    if "array" in shape.types:
        if style == "deepObject":
            raise CannotSend("OpenAPI does not say how a list is sent as a deepObject")
        separator = _SEPARATORS[style] if style == "simple" or not explode else None
    return [Argument(name, location, schema, required, description, separator)]


def _spread(
    document: Document, shape: Shape, prefix: str | None, location: str, required: bool
) -> list[Argument]:
    """Each field of an object is sent under a name of its own."""
    if not shape.properties:
        raise CannotSend("it is an object with no declared fields")
    arguments, read_only = [], read_only_fields(document, shape)
    for name in (name for name in shape.properties if name not in read_only):
        field = {"schema": shape.field_schema(name), "style": "deepObject" if prefix else "form"}
        if not prefix and "object" in shape_of(document, field["schema"]).types:
            raise CannotSend("it holds another object")
        wire_name = f"{prefix}[{name}]" if prefix else name
        needed = required and name in shape.required
        arguments += styled(document, wire_name, location, field, needed)
    return arguments
