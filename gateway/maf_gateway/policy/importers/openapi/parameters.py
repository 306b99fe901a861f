"""Turns an operation's parameters into arguments, each with its place in the request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.security import Credentials
from maf_gateway.policy.importers.openapi.shapes import Shape, read_only_fields, shape_of
from maf_gateway.policy.importers.openapi.slashes import with_slashes
from maf_gateway.policy.importers.openapi.wire import (
    checked_name,
    is_free_header,
    placeholders,
    unmarked,
)

_SEPARATORS = {
    "form": ",",
    "simple": ",",
    "spaceDelimited": " ",
    "pipeDelimited": "|",
    "tabDelimited": "\t",
}
_OF_FIELDS = {*_SEPARATORS, "deepObject"} - {"simple"}
_STYLES = {"path": {"simple"}, "header": {"simple"}, "query": _OF_FIELDS, "body": _OF_FIELDS}
_CONTAINERS = {"array", "object"}
# OpenAPI says to ignore a parameter with one of the first three names. The gateway sends the last.
_IGNORED_HEADERS = {"accept", "authorization", "content-type", "idempotency-key"}


@dataclass(frozen=True)
class Argument:
    wire_name: str
    location: str
    schema: Json
    required: bool
    description: str = ""
    style: dict[str, Json] = field(default_factory=dict)
    """Further keys of its entry in the tool's `arguments`."""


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
            if location == "path":
                parameter = parameter | {"name": (name := unmarked(name))}
            if location != "path" or name in in_path:
                parameters[location, name.lower() if location == "header" else name] = parameter

    arguments, nests = [], needs_nesting(document, parameters.values())
    for (location, name), parameter in parameters.items():
        ignored = location == "header" and name in _IGNORED_HEADERS
        if not ignored and not credentials.fills(location, name):
            required = location == "path" or parameter.get("required") is True
            arguments += styled(
                document, str(parameter["name"]), location, parameter, required, nests
            )
    # With two such arguments, one path could be read in two ways.
    wide = with_slashes(document, operation.path, [parameters["path", n] for n in in_path])
    for name in wide[:-1]:
        document.note(f"a slash in {quoted(name)} is sent as %2F")
    return [
        replace(a, style=a.style | {"slashes": True})
        if a.location == "path" and a.wire_name in wide[-1:]
        else a
        for a in arguments
    ]


def needs_nesting(document: Document, parameters: Iterable[dict[str, Json]]) -> bool:
    """Whether a deepObject among them is more than a few declared scalars."""

    def is_flat(shape: Shape) -> bool:
        inner = (
            shape_of(document, shape.field_schema(n), alternatives=True) for n in shape.properties
        )
        is_plain = shape.types == {"object"} and shape.only_fields and bool(shape.properties)
        return is_plain and not any(one.types & _CONTAINERS for one in inner)

    deep = (one.get("schema") for one in parameters if one.get("style") == "deepObject")
    shapes = (shape_of(document, schema, alternatives=True) for schema in deep)
    return any(shape.types & _CONTAINERS and not is_flat(shape) for shape in shapes)


def styled(
    document: Document,
    name: str,
    location: str,
    parameter: dict[str, Json],
    required: bool,
    nests: bool = False,
) -> list[Argument]:
    """The arguments that carry a parameter, or a form's field, in its style.

    With `nests`, a deepObject is one argument. Otherwise each of its fields is one.
    """
    try:
        return _styled(document, checked_name(name), location, parameter, required, nests)
    except CannotSend as reason:
        if required:
            raise Unsupported(f"it requires {quoted(name)}, but {reason}") from None
        document.note(f"{quoted(name)} is left out: {reason}")
        return []


def _styled(
    document: Document,
    name: str,
    location: str,
    parameter: dict[str, Json],
    required: bool,
    nests: bool,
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
    keys: dict[str, Json] = {}
    if style == "deepObject" and nests and shape.types & _CONTAINERS:
        keys["nested"] = True
    elif "object" in shape.types and (explode or style == "deepObject"):
        if style not in ("deepObject", "form"):
            raise CannotSend("an object cannot be sent in this style")
        prefix = name if style == "deepObject" else None
        return _spread(document, shape_of(document, schema), prefix, location, required)
    elif shape.types & _CONTAINERS and (style == "simple" or not explode):
        keys["separator"] = _SEPARATORS[style]
    if parameter.get("allowReserved") is True and location in ("query", "body"):
        keys["allow_reserved"] = True
    return [Argument(name, location, schema, required, description, keys)]


def _spread(
    document: Document, shape: Shape, prefix: str | None, location: str, required: bool
) -> list[Argument]:
    """Each field of an object is sent under a name of its own."""
    if not shape.properties:
        raise CannotSend("it is an object with no declared fields")
    arguments, read_only = [], read_only_fields(document, shape)
    for name in (name for name in shape.properties if name not in read_only):
        member = {"schema": shape.field_schema(name)}
        if "object" in shape_of(document, member["schema"]).types:
            raise CannotSend("it holds another object")
        wire_name = f"{prefix}[{name}]" if prefix else name
        needed = required and name in shape.required
        arguments += styled(document, wire_name, location, member, needed)
    return arguments
