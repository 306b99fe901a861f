"""Where a tool's calls go, and where each argument goes in the request."""

from __future__ import annotations

import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from maf_gateway.policy.compile.credentials import (
    REFERENCE,
    Credential,
    RotatingCredential,
    Template,
    compile_template,
    compile_templates,
    secrets_among,
)
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.compile.tls import compile_tls
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import (
    Encoding,
    Location,
    OAuthSpec,
    Placement,
    ToolSpec,
    UserAssertionSpec,
)

_ARGUMENT = re.compile(r"\{([^{}]+)\}")
_ORIGIN = re.compile(r"(https?://[^/?#]*)([^?#]*)\??([^#]*)", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_URL_SAFE = "/%:@!$&'()*+,;=?"

# The gateway sets these, or they would change how a request is framed.
_RESERVED_HEADERS = {
    "accept-encoding", "connection", "content-encoding", "content-length", "expect",
    "idempotency-key", "keep-alive", "te", "traceparent", "trailer", "transfer-encoding", "upgrade",
    "via",
}  # fmt: skip
# Through these an agent would choose where a call goes, what it does, or as whom.
_NOT_FOR_ARGUMENTS = {
    "authorization", "content-type", "cookie", "forwarded", "host", "proxy-authorization",
    "x-forwarded-host", "x-http-method-override", "x-original-url", "x-rewrite-url",
}  # fmt: skip

_SET_IN_ASSERTION = {"act", "aud", "exp", "iat", "iss", "jti", "nbf", "sub"}

# A shorter value in an endpoint, such as a port, is a setting that results may well contain.
SHORTEST_SECRET_IN_URL = 12


@dataclass(frozen=True, slots=True, repr=False)
class OAuthClient:
    spec: OAuthSpec
    token_url: Template
    client_id: Template
    client_secret: Template
    issued: RotatingCredential
    """The access token, if it is the gateway's own."""

    @property
    def exchanges_assertion(self) -> bool:
        return self.spec.grant == "token_exchange" and self.spec.subject_token == "assertion"

    @property
    def exchanges_user_token(self) -> bool:
        return self.spec.grant == "token_exchange" and not self.exchanges_assertion


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    method: str
    origin: str
    path: tuple[str, ...]
    """Encoded text at even indexes, and the names of arguments at odd ones."""
    own_query: tuple[str, ...]
    """The endpoint's own query, in the same form."""
    query: Mapping[str, Template]
    reserved_query: frozenset[str]
    headers: Mapping[str, Template]
    placements: Mapping[str, tuple[Location, str]]
    default_location: Location
    separators: Mapping[str, str]
    with_slashes: frozenset[str]
    nested: frozenset[str]
    """The arguments whose members and items are sent with brackets."""
    allow_reserved: frozenset[str]
    fields: Field
    """The arguments' types."""
    encoding: Encoding | None
    whole_body: str | None
    """The argument that is the whole body."""
    content_type: str | None
    oauth: OAuthClient | None
    tls: ssl.SSLContext | None
    credentials: tuple[Credential, ...]
    key_files: tuple[Path, ...]
    user_assertion: UserAssertionSpec | None = None

    @property
    def acts_for_user(self) -> bool:
        exchanges = self.oauth is not None and self.oauth.spec.grant == "token_exchange"
        return exchanges or self.user_assertion is not None


def compile_endpoint(
    tool: ToolSpec, place: Place, schema: Schema | None, *, resolve: bool
) -> Endpoint:
    address = compile_template(str(tool.endpoint).strip(), place / "endpoint", resolve=resolve)
    origin, path, own_query = split_address(address.render(), place / "endpoint")
    headers = compile_headers(tool.headers, place / "headers", resolve)
    query = compile_templates(tool.query, place / "query", resolve)

    reserved_query = frozenset({*query, *URL(f"?{own_query}").query})
    path_parts, query_parts = with_arguments(path), with_arguments(own_query)
    in_url = {*path_parts[1::2], *query_parts[1::2]}
    for name in in_url:
        if schema and (reason := schema.misspelling([name])):
            (place / "endpoint").error(f"in {{{name}}}: {reason}")

    placements: dict[str, tuple[Location, str]] = {name: ("path", name) for name in in_url}
    for name, placement in tool.arguments.items():
        here, wire_name = place / "arguments" / name, placement.name or name
        if schema and (reason := schema.misspelling([name])):
            here.error(reason)
        if placement.location == "path" and name not in in_url:
            here.error(f"put {{{name}}} in the endpoint")
        elif placement.location == "header":
            taken = _RESERVED_HEADERS | _NOT_FOR_ARGUMENTS | {key.lower() for key in headers}
            _check_header(wire_name, taken, here)
        elif placement.location == "query" and wire_name in reserved_query:
            here.error(f"the policy already sets the query parameter '{wire_name}'")
        _check_style(tool, placement, here, path_parts[1::2].count(name))
        placements[name] = (placement.location, wire_name)
    with_slashes = [name for name, placement in tool.arguments.items() if placement.slashes]
    for name in with_slashes[1:]:
        message = f"'{with_slashes[0]}' takes slashes too, so a path could be read in two ways"
        (place / "arguments" / name).error(message)

    whole_body = tool.body_argument or ("body" if tool.body in ("text", "binary") else None)
    _check_body(tool, place, schema, whole_body, placements)
    if whole_body:
        placements[whole_body] = ("body", whole_body)
    _check_assertion(tool, place, placements)
    oauth = _oauth(tool.oauth, place / "oauth", resolve) if tool.oauth else None
    named = [
        *headers.items(),
        *query.items(),
        *([("secret", oauth.client_secret)] if oauth else []),
    ]
    key_files = (tool.tls.cert_file, tool.tls.key_file) if tool.tls else ()
    return Endpoint(
        method=tool.method.upper(),
        origin=origin,
        path=path_parts,
        own_query=query_parts,
        query=query,
        reserved_query=reserved_query,
        headers=headers,
        placements=placements,
        default_location="query" if whole_body or tool.method in ("get", "delete") else "body",
        separators={name: p.separator for name, p in tool.arguments.items() if p.separator},
        with_slashes=frozenset(with_slashes),
        nested=frozenset(name for name, p in tool.arguments.items() if p.nested),
        allow_reserved=frozenset(name for name, p in tool.arguments.items() if p.allow_reserved),
        fields=Field.of(schema),
        encoding=tool.body,
        whole_body=whole_body,
        content_type=tool.content_type,
        oauth=oauth,
        tls=compile_tls(tool.tls, place / "tls") if tool.tls and resolve else None,
        credentials=_credentials(address, own_query, named) + ((oauth.issued,) if oauth else ()),
        key_files=tuple(place.file.parent / name for name in key_files if name),
        user_assertion=tool.user_assertion,
    )


def _check_style(tool: ToolSpec, placement: Placement, place: Place, times_in_path: int) -> None:
    location = placement.location
    if placement.slashes and (location != "path" or times_in_path != 1):
        (place / "slashes").error("this is for an argument that the endpoint's path has once")
    is_field = location == "query" or (location == "body" and tool.body in ("form", "multipart"))
    for key in ("nested", "allow_reserved"):
        if getattr(placement, key) and not is_field:
            (place / key).error("this is for an argument in the query, or in 'body: form'")
    if placement.nested and placement.separator:
        (place / "nested").error("an argument has 'nested' or 'separator'; keep one")


def _check_body(
    tool: ToolSpec,
    place: Place,
    schema: Schema | None,
    whole: str | None,
    placements: Mapping[str, tuple[Location, str]],
) -> None:
    # A tool whose schema takes a file can do without either, and then uploads text alone.
    is_base64 = tool.body == "binary" and "text" not in Field.of(schema)[whole or ""].declared
    if is_base64 and tool.pii != "off" and not tool.binary_types:
        (place / "body").error(
            "a binary body cannot be scanned, so it needs 'binary_types' or 'pii: off'"
        )
    for key in ("body_argument", "content_type"):
        if tool.body == "multipart" and getattr(tool, key):
            (place / key).error("each argument of a multipart body is a part; remove this")
    if tool.content_type and not (tool.content_type.isascii() and tool.content_type.isprintable()):
        (place / "content_type").error("a header's value is one line of text")
    if whole and schema and (reason := schema.misspelling([whole])):
        (place / "body_argument").error(f"for the whole body: {reason}")
    for name, (location, _) in placements.items():
        if whole and (location == "body") != (name == whole):
            (place / "arguments" / name).error(f"the whole body is '{whole}'; place '{name}' anew")


def _check_assertion(
    tool: ToolSpec, place: Place, placements: Mapping[str, tuple[Location, str]]
) -> None:
    oauth, assertion, here = tool.oauth, tool.user_assertion, place / "user_assertion"
    if oauth and oauth.grant != "token_exchange" and "subject_token" in oauth.model_fields_set:
        (place / "oauth" / "subject_token").error("this is for 'grant: token_exchange'")
    elif oauth and oauth.subject_token == "assertion" and not assertion:
        (place / "oauth" / "subject_token").error("add the 'user_assertion' to be exchanged")
    if assertion:
        taken = _RESERVED_HEADERS | {name.lower() for name in tool.headers}
        taken |= {name.lower() for where, name in placements.values() if where == "header"}
        taken |= _NOT_FOR_ARGUMENTS - (set() if oauth else {"authorization"})
        _check_header(assertion.header, taken, here / "header")
        for name in _SET_IN_ASSERTION.intersection(assertion.claims):
            (here / "claims").error(f"'{name}' cannot be copied from the user; remove it")


def _oauth(written: OAuthSpec, place: Place, resolve: bool) -> OAuthClient:
    keys = ("token_url", "client_id", "client_secret")
    url, name, secret = (
        compile_template(getattr(written, k), place / k, resolve=resolve) for k in keys
    )
    require_private(url.render(), place / "token_url")
    source = (written.token_url, written.client_id, written.audience, *written.scope)
    return OAuthClient(written, url, name, secret, RotatingCredential(source))


def is_private(url: str) -> bool:
    """True if nobody between here and there can read or change what is sent."""
    parsed = URL(url)
    host = parsed.host or ""
    return parsed.scheme == "https" or bool(re.fullmatch(r"localhost|127(\.[0-9]+){3}|::1", host))


def require_private(address: str, place: Place) -> None:
    origin, _, _ = split_address(address, place)
    if origin and not is_private(origin):
        place.error("keys and secrets travel here, so use https, or http to this machine")


def split_address(address: str, place: Place) -> tuple[str, str, str]:
    # An unresolved reference may expand to the whole origin, or for any later piece.
    if leading := REFERENCE.match(address):
        address = "http://localhost" + address[leading.end() :]
    parts = _ORIGIN.fullmatch(REFERENCE.sub("1", address))
    if not parts:
        place.error("an endpoint starts with http:// or https://, and has no #fragment")
        return "", "", ""
    origin, path, query = parts.groups()
    if "{" in origin:
        place.error("an argument cannot choose the host or port; move it into the path")
    elif "@" in origin:
        place.error("move the user and password to headers: {Authorization: ...}")
    elif re.search("[{}]", _ARGUMENT.sub("", path + query)):
        place.error("a brace has no partner; write an argument as {name}")
    elif any("{" in pair.partition("=")[0] for pair in query.split("&")):
        place.error("an argument cannot name a query parameter; write ?name={argument}")
    else:
        try:
            if (url := URL(origin)).host and not re.search(r"\s", origin):
                return str(url.origin()), path, query
        except ValueError:
            pass
        place.error("the endpoint's host or port is not valid")
    return "", "", ""


def with_arguments(text: str) -> tuple[str, ...]:
    parts = _ARGUMENT.split(text)
    parts[::2] = [quote(part, safe=_URL_SAFE) for part in parts[::2]]
    return tuple(parts)


def compile_headers(
    written: Mapping[str, str], place: Place, resolve: bool, taken: Iterable[str] = ()
) -> dict[str, Template]:
    """`taken` are further headers that the gateway sets, in lower case."""
    for name, value in written.items():
        _check_header(name, _RESERVED_HEADERS.union(taken), place / name)
        if not value.isprintable():
            (place / name).error("a header's value is one line of text")
    return compile_templates(written, place, resolve)


def _check_header(name: str, taken: set[str], place: Place) -> None:
    if not _HEADER_NAME.fullmatch(name):
        place.error(f"'{name}' is not a valid header name")
    elif name.lower() in taken:
        place.error(f"the header {name} cannot be set here; remove it")


def _credentials(
    address: Template, own_query: str, named: list[tuple[str, Template]]
) -> tuple[Credential, ...]:
    """What must never come back in a result."""
    found = [c for c in address.credentials() if len(c.read()) >= SHORTEST_SECRET_IN_URL]
    in_query = [(k, Template((v,))) for k, v in URL(f"?{own_query}").query.items() if "{" not in v]
    return (*found, *secrets_among([*named, *in_query]))
