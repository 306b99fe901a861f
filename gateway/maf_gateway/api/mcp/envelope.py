"""Checks an MCP request's JSON-RPC envelope, and tells the two revisions apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from multidict import MultiMapping

from maf_gateway import forms
from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json

_SHAPE = "A request has a method, an id, and named params."
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json = None) -> None:
        super().__init__(code)
        self._error = mcp.ErrorData(code=code, message=message, **({"data": data} if data else {}))
        self.status = 404 if code == mcp.METHOD_NOT_FOUND else 400

    def reply_to(self, request: Json) -> dict[str, Any]:
        number = request.get("id") if isinstance(request, dict) else None
        number = number if type(number) in (int, str) else None
        return mcp.dump(mcp.JSONRPCError(jsonrpc="2.0", id=number, error=self._error))


class Message(NamedTuple):
    id: int | str
    method: str
    params: dict[str, Json]
    meta: dict[str, Json]
    stateless: bool


class _Params(msgspec.Struct, rename="camel"):
    name: msgspec.Raw | UnsetType = UNSET
    uri: msgspec.Raw | UnsetType = UNSET
    meta: msgspec.Raw | UnsetType = msgspec.field(default=UNSET, name="_meta")
    protocol_version: msgspec.Raw | UnsetType = UNSET
    capabilities: msgspec.Raw | UnsetType = UNSET
    request_id: msgspec.Raw | UnsetType = UNSET
    request_state: msgspec.Raw | UnsetType = UNSET
    input_responses: msgspec.Raw | UnsetType = UNSET
    arguments: msgspec.Raw | UnsetType = UNSET


class _Envelope(msgspec.Struct):
    jsonrpc: msgspec.Raw | UnsetType = UNSET
    id: msgspec.Raw | UnsetType = UNSET
    method: msgspec.Raw | UnsetType = UNSET
    result: msgspec.Raw | UnsetType = UNSET
    error: msgspec.Raw | UnsetType = UNSET
    params: _Params | UnsetType | None = UNSET


def split_arguments(data: bytes) -> tuple[bytes, bytes | None]:
    """Cuts a call's arguments out of its message without parsing them, since it may be refused.

    Members that the gateway does not read are dropped.
    """
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
    except msgspec.ValidationError:
        return b"null", None
    except (RecursionError, ValueError):
        return data, None  # The parser will say what is wrong with it.
    arguments = None
    if (params := envelope.params) and params.arguments is not UNSET:
        arguments, params.arguments = bytes(params.arguments), UNSET
    return msgspec.json.encode(envelope), None if arguments == b"null" else arguments


def read_message(body: Json, headers: Mapping[str, str]) -> Message | None:
    """None for a notification or a reply, which need no answer."""
    if not isinstance(body, dict) or body.get("jsonrpc") != "2.0":
        raise RpcError(mcp.INVALID_REQUEST, "Send one JSON-RPC 2.0 message.")
    method = body.get("method")
    if (method is None and ("result" in body or "error" in body)) or (method and "id" not in body):
        return None
    try:
        request = mcp.JSONRPCRequest.model_validate(body)
    except ValueError:
        # The library's own message would quote the caller's values.
        raise RpcError(mcp.INVALID_REQUEST, _SHAPE) from None
    params = request.params or {}
    if not isinstance(meta := params.get("_meta") or {}, dict):
        raise RpcError(mcp.INVALID_PARAMS, "params._meta must be an object.")
    version = headers.get("MCP-Protocol-Version")
    stateless = mcp.PROTOCOL_VERSION_META_KEY in meta or version not in (None, *mcp.HANDSHAKES)
    if stateless:
        _check_stateless(request.method, params, meta, version, headers)
    return Message(request.id, request.method, params, meta, stateless)


def _check_stateless(
    method: str, params: Json, meta: Json, version: str | None, headers: Mapping[str, str]
) -> None:
    needed = mcp.PROTOCOL_VERSION_META_KEY, mcp.CLIENT_CAPABILITIES_META_KEY
    if not all(key in meta for key in needed):
        raise RpcError(mcp.INVALID_PARAMS, f"_meta needs {' and '.join(needed)}.")
    mirrored = {"MCP-Protocol-Version": meta[mcp.PROTOCOL_VERSION_META_KEY], "Mcp-Method": method}
    if (name := params.get(mcp.NAMED_BY.get(method))) is not None:
        mirrored["Mcp-Name"] = name
    for header, value in mirrored.items():
        if value is None or mcp.from_header(headers.get(header)) != value:
            raise RpcError(mcp.HEADER_MISMATCH, f"The {header} header does not match the body.")
    if version != mcp.STATELESS:
        versions = {"supported": [mcp.STATELESS, *mcp.HANDSHAKES], "requested": version}
        raise RpcError(mcp.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", versions)


def mirrors_arguments(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    inner = properties.values() if isinstance(properties := schema.get("properties"), dict) else ()
    return "x-mcp-header" in schema or any(map(mirrors_arguments, inner))


def check_mirrored(schema: Json, value: Json, headers: MultiMapping[str]) -> None:
    """A proxy may act on an `x-mcp-header` argument's header, so it must say what the body says."""
    if not isinstance(schema, dict):
        return
    if isinstance(name := schema.get("x-mcp-header"), str):
        sent = headers.getall(header := f"Mcp-Param-{name}", [])
        expected = 0 if value is None or isinstance(value, dict | list) else 1
        if len(sent) != expected or (sent and not _says(mcp.from_header(sent[0]), value)):
            raise RpcError(mcp.HEADER_MISMATCH, f"The {header} header does not match the body.")
    if isinstance(properties := schema.get("properties"), dict):
        for key, inner in properties.items():
            check_mirrored(inner, value.get(key) if isinstance(value, dict) else None, headers)


def _says(text: str | None, value: Json) -> bool:
    if type(value) in (int, float) and text and _DECIMAL.fullmatch(text):
        return Decimal(text) == Decimal(str(value))
    return text == forms.as_text(value)
