"""Writes the policy entry for one operation."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.bodies import Body, request_body
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, prose, quoted
from maf_gateway.policy.importers.openapi.examples import widened
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument, parameter_arguments
from maf_gateway.policy.importers.openapi.responses import (
    ANY_TYPE,
    Responses,
    accept_argument,
    allowed_types,
    read_responses,
)
from maf_gateway.policy.importers.openapi.schemas import Schemas
from maf_gateway.policy.importers.openapi.security import Credentials
from maf_gateway.policy.importers.openapi.suffixes import (
    distinct_route,
    fixed_query,
    with_query_parameters,
)
from maf_gateway.policy.importers.openapi.wire import route
from maf_gateway.policy.importers.writing import safe_name

MAX_ARGUMENTS = 1000

_READ_LEVEL, _WRITE_LEVEL = 3, 4
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_OWN_TOKEN = re.compile("authentication token", re.IGNORECASE)


@dataclass(frozen=True)
class Service:
    name: str
    base_url: str
    prefix: str
    binary_types: Sequence[str]
    """What may pass unscanned, where an operation has binary data."""


def tool_name(operation: Operation, prefix: str, taken: Collection[str]) -> str:
    name = safe_name(prefix + operation.id, ())
    if re.search("[A-Za-z]", operation.id) and name not in taken:
        return name
    words = re.findall("[A-Za-z0-9]+", operation.path + operation.suffix)
    return safe_name(prefix + "_".join([operation.method.lower(), *words]), taken)


def tool_entry(
    document: Document,
    operation: Operation,
    service: Service,
    credentials: Credentials,
    *,
    shares_path: bool,
) -> dict[str, Json]:
    """Everything but the name. With `shares_path`, another operation has the plain route."""
    if operation.method not in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        raise Unsupported(f"a tool cannot use the method {operation.method}")
    query, responses = fixed_query(operation), read_responses(document, operation)
    parameters = parameter_arguments(
        document, with_query_parameters(document, operation), credentials
    )
    body = widened(document, operation, request_body(document, operation))
    if operation.method == "GET" and not credentials.fills("header", "Accept"):
        parameters += accept_argument(document, operation, responses)
    listed = [*parameters, *body.fields, *([body.whole] if body.whole else [])]
    arguments = _named([a for a in listed if not _is_supplied(document, a, credentials, query)])
    in_path = {a.wire_name: name for name, a in arguments.items() if a.location == "path"}
    path = route(operation.path, in_path)
    in_query = {a.wire_name for a in arguments.values() if a.location == "query" and a.required}
    proxied = path + distinct_route(operation, in_query) if shares_path else path
    own, usual_server = map(server_of, (operation.path_item | operation.written, document.root))
    if own and usual_server and own != usual_server:
        document.note(f"its calls go to the base URL, not to its own server {quoted(own)}")
    if operation.method == "GET" and responses.only_redirects:
        document.note("it answers with a redirect; to follow that, list its host in redirect_hosts")

    usual = "query" if operation.method in ("GET", "DELETE") else "body"
    entry = {
        "description": _description(operation),
        "service": service.name,
        "method": operation.method,
        "endpoint": service.base_url + path + "?" * bool(query) + "&".join(query),
        "route": None if is_origin(service.base_url) and not shares_path else proxied,
        "permission_level": _READ_LEVEL if operation.method == "GET" else _WRITE_LEVEL,
        "headers": credentials.headers,
        "query": credentials.query,
        "oauth": credentials.oauth,
        "body": None if body.encoding == "json" else body.encoding,
        "content_type": body.content_type,
        "binary_types": _binary_types(document, body, responses, service),
        "reply_headers": responses.reply_headers(),
        "body_argument": next((n for n, a in arguments.items() if a is body.whole), None),
        "arguments": {
            name: placement
            for name, argument in arguments.items()
            if argument is not body.whole and (placement := _placement(name, argument, usual))
        },
        "input_schema": _input_schema(document, arguments),
    }
    return {key: value for key, value in entry.items() if value}


def is_origin(url: str) -> bool:
    return bool(re.fullmatch(r"\w+://[^/]*", url))


def _binary_types(
    document: Document, body: Body, responses: Responses, service: Service
) -> list[str]:
    uploads = body.encoding in ("binary", "multipart")
    declared = [*responses.binary_types(), *[ANY_TYPE] * uploads]
    allowed = allowed_types(declared, service.binary_types)
    document.refuses_binary = not allowed and (uploads or responses.is_download())
    return allowed


def _is_supplied(
    document: Document, argument: Argument, credentials: Credentials, query: Sequence[str]
) -> bool:
    """Whether the policy itself gives the value, in the path's own query or as a credential."""
    if argument.location == "query" and argument.wire_name in (
        unquote(pair.partition("=")[0]) for pair in query
    ):
        return True
    # Slack lists its token as a parameter too, which no agent has or should send.
    if argument.wire_name != "token" or not credentials.fills("header", "Authorization"):
        return False
    of_schema = argument.schema.get("description") if isinstance(argument.schema, dict) else ""
    if repeats := bool(_OWN_TOKEN.match(argument.description or prose(of_schema))):
        document.note("'token' is left out, since the Authorization header carries it")
    return repeats


def server_of(owner: dict[str, Json]) -> str | None:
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
    details: dict[str, Json] = {}
    if name != argument.wire_name and argument.location != "path":
        details["name"] = argument.wire_name
    details |= argument.style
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
