"""The files that a call uploads."""

from __future__ import annotations

import base64
from functools import partial

from maf_gateway import bodies, media
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.upstreams import uploads


async def files(call: Call, env: Environment) -> None:
    """An uploaded file is text, which the later checks read, or its type is in `binary_types`."""
    call.uploads = None
    has_files, whole = _place_of_files(call)
    if has_files:
        contents: dict[str, bytes] = {}
        size, read = (await call.body()).size, partial(_read, call, whole, contents)
        call.arguments = await bodies.work_on(size, uploads.map_files, call.arguments, whole, read)
        call.uploads = contents


def as_given(call: Call) -> Json:
    """The arguments with each file as a caller writes it."""
    whole, contents = _place_of_files(call)[1], call.uploads or {}
    endpoint = call.tool.runs
    assert isinstance(endpoint, Endpoint)

    def given(name: str, shown: Json) -> Json:
        if whole and endpoint.fields[name].types - {"null"} == {"string"}:
            return base64.b64encode(uploads.content_of(name, shown, contents)).decode()
        return ({} if whole else {"filename": ""}) | uploads.as_given(shown, contents)

    return uploads.map_files(call.arguments, whole, given)


def _place_of_files(call: Call) -> tuple[bool, str | None]:
    """Whether the body may hold files, and the argument if the whole body is one."""
    endpoint, framing = call.tool.runs, call.framing
    if not isinstance(endpoint, Endpoint):
        return False, None
    encoding = (framing and framing.encoding) or endpoint.encoding
    if encoding != "binary":
        return encoding == "multipart", None
    whole = endpoint.whole_body or "body"
    # With `pii: off`, a body in base64 is an argument like any other.
    return call.tool.pii != "off" or isinstance(call.arguments.get(whole), dict), whole


def _read(
    call: Call, whole: str | None, contents: dict[str, bytes], name: str, given: Json
) -> Json:
    endpoint = call.tool.runs
    assert isinstance(endpoint, Endpoint)
    if not whole and endpoint.placements.get(name, (endpoint.default_location,))[0] != "body":
        raise invalid_argument(name, "a file is sent only in the body")
    if not whole and (name in endpoint.nested or name in endpoint.separators):
        raise invalid_argument(name, "a file cannot be a nested or joined field")
    if whole and isinstance(given, str):
        given = {"base64": given}
    fixed_type = endpoint.content_type if whole else None
    shown, data, is_plain_text = uploads.read_file(name, given, fixed_type)
    media_type = media.read_type(shown["content_type"])[0]
    if not (is_plain_text or call.tool.allows_binary(media_type)):
        its_type = media.registered(media_type) or "its type"
        detail = f"'{name}' cannot be scanned, and this tool's binary_types lacks {its_type}."
        raise Refusal(Code.ERR721, detail, at=(*call.tool.at, "binary_types"))
    if "sha256" in shown:
        contents[shown["sha256"]] = data
    return shown
