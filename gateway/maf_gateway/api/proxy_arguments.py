"""Gathers a proxied request's path, query, headers and body into one set of arguments.

Each argument must come where policy sends it. Otherwise a rule could see a value that the tool
does not, such as `dry_run` in the query of a tool that reads it from the body.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping, Sequence

from aiohttp import web

from maf_gateway import forms, media
from maf_gateway.api.request_body import read_bytes
from maf_gateway.bodies import Body, parse_body, reserve_to_parse, work_on
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.text_types import typed
from maf_gateway.policy.model import Tool
from maf_gateway.policy.schema.spec import Location
from maf_gateway.upstreams.request import Framing

# `curl -d` calls any body a form.
_OPENS_OBJECT = re.compile(rb'\s*\{\s*["}]')


async def read_arguments(request: web.Request, call: Call, in_path: Mapping[str, str]) -> Body:
    tool = call.policy.tools[call.name]
    assert isinstance(tool.runs, Endpoint)
    data = await read_bytes(request, call.policy.limits.max_request_bytes)
    gathered = _Arguments(tool, tool.runs)
    try:
        for name, text in in_path.items():
            gathered.values[name] = gathered.typed(name, [text])
        gathered.add_query(forms.decode(request.rel_url.raw_query_string))
        for name, (location, header) in tool.runs.placements.items():
            if location == "header" and header in request.headers:
                gathered.values[name] = gathered.typed(name, request.headers.getall(header))
        framing = await gathered.add_body(request, call, data) if data else Framing(None)
        # Header values that are not UTF-8 arrive as lone surrogates, which this finds.
        size = len(forms.as_text(gathered.values))
    except (LookupError, UnicodeError):
        raise Refusal(
            Code.ERR721, "Text in the request must be UTF-8, or name its charset."
        ) from None
    accept = request.headers.get("Accept", "")
    call.framing = framing._replace(accept=accept if accept.isascii() and accept != "*/*" else None)
    return Body(gathered.values, size)


class _Arguments:
    def __init__(self, tool: Tool, endpoint: Endpoint) -> None:
        self._tool = tool
        self._endpoint = endpoint
        self._names = {place: name for name, place in endpoint.placements.items()}
        self.values: dict[str, Json] = {}

    def typed(self, name: str, texts: Sequence[str]) -> Json:
        return typed(self._tool.input_schema, name, texts, self._endpoint.separators.get(name))

    def add_query(self, query: Mapping[str, list[str]]) -> None:
        templated = dict(self._templated_query())
        for key, texts in query.items():
            # Policy sets the others that it reserves, such as a key that the client still sends.
            if key in templated or key not in self._endpoint.reserved_query:
                name = templated.get(key) or self._name("query", key)
                self._add(name, self.typed(name, texts))

    async def add_body(self, request: web.Request, call: Call, data: bytes) -> Framing:
        media_type, charset = media.read_type(header := request.headers.get("Content-Type", ""))
        endpoint, sent_as = self._endpoint, media.kind_of(media_type)
        encoding, whole = endpoint.encoding, endpoint.whole_body
        described = encoding or whole or self._tool.input_schema
        if encoding is None and (sent_as in ("json", "form") or not described):
            encoding = "text" if sent_as == "events" else sent_as
        encoding = encoding or "json"
        content_type = endpoint.content_type
        if content_type is None and sent_as == encoding:
            content_type = {
                "text": f"{media_type}; charset=utf-8",
                "binary": header if header.isascii() and header.isprintable() else media_type,
            }.get(encoding, media_type)

        value: Json
        if encoding in ("binary", "text") or sent_as == "form":
            await reserve_to_parse(data, b"&=+" if sent_as == "form" else b"")
        if encoding == "binary":
            if self._tool.pii != "off":
                raise Refusal(Code.ERR721, "A body of this type cannot be scanned.")
            value = base64.b64encode(data).decode()
        elif encoding == "text":
            value = media.text_of(data, charset)
        elif sent_as == "form":
            if _OPENS_OBJECT.match(data):
                raise Refusal(Code.ERR721, "For JSON, send Content-Type: application/json.")
            value = await work_on(len(data), self._form, data)
        else:
            value = (await parse_body(data.removeprefix(b"\xef\xbb\xbf"), call.policy.limits)).value

        if whole or not isinstance(value, dict):
            if not whole and (described or self.values.keys() - endpoint.placements.keys()):
                raise Refusal(Code.ERR721, "The body must be a JSON object or a form.")
            self._add(whole or "body", value)
            return Framing(encoding, content_type, None if whole else "body")
        repeated = await work_on(len(data), self._add_members, value)
        return Framing(encoding, content_type, repeated=repeated)

    def _form(self, data: bytes) -> dict[str, Json]:
        fields = forms.decode(data.decode())
        return {
            key: self.typed(self._names.get(("body", key), key), v) for key, v in fields.items()
        }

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

    def _name(self, location: Location, key: str) -> str:
        if name := self._names.get((location, key)):
            return name
        proper, wire_name = self._endpoint.placements.get(key) or (
            self._endpoint.default_location,
            key,
        )
        if (proper, wire_name) != (location, key):
            raise invalid_argument(key, f"policy takes it as '{wire_name}' in the {proper}")
        return key

    def _add(self, name: str, value: Json) -> None:
        if self.values.setdefault(name, value) != value:
            raise invalid_argument(name, "it is given twice")

    def _templated_query(self) -> Iterator[tuple[str, str]]:
        """Each `key={argument}` in the endpoint's own query."""
        parts = self._endpoint.own_query
        for before, name in zip(parts[::2], parts[1::2], strict=False):
            key, _, rest = before.rpartition("&")[2].partition("=")
            if not rest:
                yield key, name
