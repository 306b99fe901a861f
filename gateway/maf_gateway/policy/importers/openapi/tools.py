"""Writes the policy entry for one operation."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.bodies import request_body
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument, parameter_arguments
from maf_gateway.policy.importers.openapi.schemas import Schemas
from maf_gateway.policy.importers.openapi.security import Credentials
from maf_gateway.policy.importers.openapi.wire import route
from maf_gateway.policy.importers.writing import safe_name

MAX_ARGUMENTS = 1000

_READ_LEVEL, _WRITE_LEVEL = 3, 4
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True)
class Service:
    name: str
    base_url: str
    prefix: str


def tool_name(operation: Operation, prefix: str, taken: Collection[str]) -> str:
    name = safe_name(prefix + operation.id, ())
    if re.search("[A-Za-z]", operation.id) and name not in taken:
        return name
    words = re.findall("[A-Za-z0-9]+", operation.path)
    return safe_name(prefix + "_".join([operation.method.lower(), *words]), taken)


def tool_entry(
    document: Document, operation: Operation, service: Service, credentials: Credentials
) -> dict[str, Json]:
    """Everything but the name."""
    if operation.method not in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        raise Unsupported(f"a tool cannot use the method {operation.method}")
    parameters = parameter_arguments(document, operation, credentials)
    body = request_body(document, operation)
    arguments = _named([*parameters, *body.fields, *([body.whole] if body.whole else [])])
    in_path = {a.wire_name: name for name, a in arguments.items() if a.location == "path"}
    path = route(operation.path, in_path)
    own, usual_server = (
        _server(o) for o in (operation.path_item | operation.written, document.root)
    )
    if own and usual_server and own != usual_server:
        document.note(f"its calls go to the base URL, not to its own server {quoted(own)}")

    usual = "query" if operation.method in ("GET", "DELETE") else "body"
    entry = {
        "description": _description(operation),
        "service": service.name,
        "method": operation.method,
        "endpoint": service.base_url + path,
        "route": None if re.fullmatch(r"\w+://[^/]*", service.base_url) else path,
        "permission_level": _READ_LEVEL if operation.method == "GET" else _WRITE_LEVEL,
        "headers": credentials.headers,
        "query": credentials.query,
        "oauth": credentials.oauth,
        "body": None if body.encoding == "json" else body.encoding,
        "content_type": body.content_type,
        "body_argument": next((n for n, a in arguments.items() if a is body.whole), None),
        "arguments": {
            name: placement
            for name, argument in arguments.items()
            if argument is not body.whole and (placement := _placement(name, argument, usual))
        },
        "input_schema": _input_schema(document, arguments),
    }
    return {key: value for key, value in entry.items() if value}


def _server(owner: dict[str, Json]) -> str | None:
    match owner.get("servers"):
        case [{"url": str(url)}, *_]:
            return url
    return None


def _description(operation: Operation) -> str:
    summary, details = (
        prose(operation.written.get(key) or operation.path_item.get(key))
        for key in ("summary", "description")
    )
    if details.startswith(summary.rstrip(".")):
        summary = ""
    elif details and summary[-1].isalnum():
        summary += "."
    warning = "Deprecated." if operation.written.get("deprecated") is True else ""
    return prose(f"{warning} {summary} {details}") or operation.address


def _named(arguments: Sequence[Argument]) -> dict[str, Argument]:
    """A name that is safe stays with the earliest argument that has it."""
    if len(arguments) > MAX_ARGUMENTS:
        raise Unsupported(f"it has more than {MAX_ARGUMENTS:,} arguments")
    if len({(a.location, a.wire_name) for a in arguments}) < len(arguments):
        raise Unsupported("two of its values are sent under one name")
    owners = {a.wire_name: a for a in reversed(arguments) if _ARGUMENT_NAME.fullmatch(a.wire_name)}
    taken, named = set(owners), {}
    for argument in arguments:
        name = argument.wire_name
        if owners.get(name) is not argument:
            name = safe_name(name.replace("<", "_lt").replace(">", "_gt").replace("][", "_"), ())
            name = safe_name(f"{argument.location}_{name}" if name in taken else name, taken)
        taken.add(name)
        named[name] = argument
    return named


def _placement(name: str, argument: Argument, usual: str) -> Json:
    details = {}
    if name != argument.wire_name and argument.location != "path":
        details["name"] = argument.wire_name
    if argument.separator:
        details["separator"] = argument.separator
    if details:
        return {"in": argument.location, **details}
    return None if argument.location in (usual, "path") else argument.location


def _input_schema(document: Document, arguments: dict[str, Argument]) -> dict[str, Json]:
    schemas = Schemas(document)
    properties = {name: schemas.translate(argument.schema) for name, argument in arguments.items()}
    definitions = schemas.definitions()
    for name, argument in arguments.items():
        if argument.description:
            properties[name] = properties[name] | {"description": argument.description}
    required = [name for name, argument in arguments.items() if argument.required]
    return {
        "type": "object",
        "properties": properties,
        **({"required": required} if required else {}),
        "additionalProperties": False,
        **({"$defs": definitions} if definitions else {}),
    }
