"""Gathers a proxied request's path, query, headers and body into one set of arguments.

Each argument must come where policy sends it. Otherwise a rule could see a value that the tool
does not, such as `dry_run` in the query of a tool that reads it from the body.
"""

from __future__ import annotations

import base64
import re

from aiohttp import web

from maf_gateway import forms, media
from maf_gateway.api.request_body import read_bytes
from maf_gateway.bodies import Body, parse_body, reserve_to_parse, work_on
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.routes import PathArguments
from maf_gateway.policy.schema.spec import Encoding
from maf_gateway.upstreams import multipart
from maf_gateway.upstreams.request import Framing
from maf_gateway.upstreams.url_arguments import UrlArguments

# `curl -d` calls any body a form.
_OPENS_OBJECT = re.compile(rb'\s*\{\s*["}]')


async def read_arguments(request: web.Request, call: Call, in_path: PathArguments) -> Body:
    tool = call.policy.tools[call.name]
    assert isinstance(tool.runs, Endpoint)
    if name := in_path.misplaced_slash:
        advice = "write a slash in it as %2F, or have the policy give it 'slashes: true'"
        raise invalid_argument(name, f"it is one segment of the path; {advice}")
    data = await read_bytes(request, call.policy.limits.max_request_bytes)
    gathered = _Arguments(tool, tool.runs)
    try:
        gathered.add_url(in_path.values, request.rel_url.raw_query_string)
        for name, (location, header) in tool.runs.placements.items():
            if location == "header" and header in request.headers:
                gathered.values[name] = gathered.typed(name, request.headers.getall(header))
        framing = Framing("form", tool.runs.content_type) if gathered.has_form else Framing(None)
        if data:
            framing = await gathered.add_body(request, call, data)
        # Header values that are not UTF-8 arrive as lone surrogates, which this finds.
        size = len(forms.as_text(gathered.values))
    except (LookupError, UnicodeError):
        raise Refusal(
            Code.ERR721, "Text in the request must be UTF-8, or name its charset."
        ) from None
    framing = framing._replace(nested=(*gathered.nested,), unindexed=(*gathered.unindexed,))
    accept = request.headers.get("Accept", "")
    call.framing = framing._replace(accept=accept if accept.isascii() and accept != "*/*" else None)
    return Body(gathered.values, size)


def _encoding_of(media_type: str, *, has_fields: bool) -> Encoding:
    if media_type == multipart.MEDIA_TYPE and has_fields:
        return "multipart"
    kind = media.kind_of(media_type)
    return "text" if kind == "events" else kind


class _Arguments(UrlArguments):
    async def add_body(self, request: web.Request, call: Call, data: bytes) -> Framing:
        media_type, charset = media.read_type(header := request.headers.get("Content-Type", ""))
        endpoint, whole = self._endpoint, self._endpoint.whole_body
        described = endpoint.encoding or whole or self._tool.input_schema
        takes_any_bytes = self._tool.pii == "off" and not described
        came_as = _encoding_of(media_type, has_fields=not (whole or takes_any_bytes))
        is_structured = came_as in ("json", "form", "multipart")
        encoding = endpoint.encoding or (came_as if is_structured or not described else "json")
        content_type = endpoint.content_type
        if content_type is None and came_as == encoding != "multipart":
            content_type = f"{media_type}; charset=utf-8" if encoding == "text" else media_type
        elif "patch" in media_type and media_type != media.read_type(content_type or media_type)[0]:
            # Each kind of patch gives the same body a meaning of its own.
            raise Refusal(Code.ERR721, f"This tool takes {content_type}, and no other patch.")

        value: Json
        if encoding in ("binary", "text") or came_as in ("form", "multipart"):
            await reserve_to_parse(data, b"&=+%" if came_as == "form" else b"")
        if encoding == "binary":
            claimed = header if header.isascii() and header.isprintable() else media_type
            value = base64.b64encode(data).decode()
            if self._tool.pii != "off" or "object" in endpoint.fields[whole or "body"].types:
                # `curl --data-binary` calls any body a form.
                value = {"content_type": None if came_as == "form" else claimed, "base64": value}
                content_type = endpoint.content_type
            elif came_as == encoding:
                content_type = endpoint.content_type or claimed
        elif encoding == "text":
            value = media.text_of(data, charset)
        elif came_as == "multipart":
            value = await work_on(len(data), self._multipart, data, header, encoding)
        elif came_as == "form":
            if _OPENS_OBJECT.match(data):
                raise Refusal(Code.ERR721, "For JSON, send Content-Type: application/json.")
            value = await work_on(len(data), self._form, data)
        else:
            value = (await parse_body(data.removeprefix(b"\xef\xbb\xbf"), call.policy.limits)).value

        if whole or encoding == "binary" or not isinstance(value, dict):
            if not whole and (described or self.values.keys() - endpoint.placements.keys()):
                raise Refusal(Code.ERR721, "The body must be a JSON object or a form.")
            self._add(whole or "body", value)
            return Framing(encoding, content_type, None if whole else "body")
        repeated = await work_on(len(data), self._add_members, value)
        return Framing(encoding, content_type, repeated=repeated)

    def _form(self, data: bytes) -> dict[str, Json]:
        return self._read_fields("body", forms.decode(data.decode()))

    def _multipart(self, data: bytes, header: str, encoding: Encoding) -> dict[str, Json]:
        texts: dict[str, list[str]] = {}
        files: dict[str, list[Json]] = {}
        for key, filename, content_type, content in (parts := multipart.decode(data, header)):
            field = self._endpoint.fields[self._names.get(("body", key), key)]
            if filename is None and "base64" not in field.declared | field.items.declared:
                charset = media.read_type(content_type or "")[1]
                texts.setdefault(key, []).append(media.text_of(content, charset))
            else:
                file = {"filename": filename, "content_type": content_type}
                files.setdefault(key, []).append(
                    file | {"base64": base64.b64encode(content).decode()}
                )
        values = self._read_fields("body", texts)
        for key, given in files.items():
            if encoding != "multipart":
                raise invalid_argument(
                    key, "this tool takes no file, for want of 'body: multipart'"
                )
            if key in values:
                raise invalid_argument(key, "it is given both as a file and as text")
            is_list = "array" in self._endpoint.fields[self._names.get(("body", key), key)].types
            values[key] = given if is_list or len(given) > 1 else given[0]
        # Some servers need their fields before the file.
        return {part.name: values[part.name] for part in parts if part.name in values} | values

    def _add_members(self, body: dict[str, Json]) -> tuple[str, ...]:
        """Returns the names of those that repeat an argument in the path."""
        repeated = tuple(key for key in body if self._repeats_path(key, body[key]))
        for key in (key for key in body if key not in repeated):
            self._add(self._name("body", key), body[key])
        return repeated

    def _repeats_path(self, key: str, value: Json) -> bool:
        if key not in self._endpoint.path[1::2] or ("body", key) in self._names:
            return False
        if forms.as_text(value) != forms.as_text(self.values[key]):
            raise invalid_argument(key, "the path and the body give it different values")
        if self._tool.input_schema is None:
            self.values[key] = value
        return True
