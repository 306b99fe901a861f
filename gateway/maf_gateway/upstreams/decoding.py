"""Turns what a tool sent back into JSON that is free of the gateway's credentials.

text           a string
a form         an object, with a list for a name that repeats
an event       {event, id, retry, data}, and a stream a list of them
anything else  {content_type, base64}, if the tool allows that type
"""

from __future__ import annotations

import base64
from contextlib import suppress

from maf_gateway import forms, jsondata, media
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.echoes import Echoes
from maf_gateway.upstreams.layout import Layout

_MOST_DIGITS = 5
_FILE = Layout(binary=(("base64",),))


class Decoder:
    def __init__(self) -> None:
        self.echoes = Echoes()

    def prepare(self, policy: Policy) -> None:
        self.echoes.of(policy)

    def decode(
        self, policy: Policy, tool: Tool, status: int, data: bytes, media_type: str, charset: str
    ) -> Answer:
        if not data:
            return Answer(status, media_type="")
        if media_type != media.JSON and not self._may_show(policy, media_type):
            media_type = media.plainest(media_type)
        try:
            if _is_file(tool, data, media_type):
                return self._file(policy, tool, status, data, media_type)
            value = self._value(policy, data, media_type, charset)
            return self.clean(policy, status, value, media_type, len(data))
        except jsondata.TooDeep:
            return Answer(status, error=TransportError.TOO_DEEP)
        except (LookupError, ValueError):
            return Answer(status, error=TransportError.UNREADABLE)

    def event(self, policy: Policy, status: int, fields: dict[str, bytes]) -> Answer:
        try:
            event: Json = {name: value.decode() for name, value in fields.items()}
            event["data"] = json_or_text(event["data"], policy.limits.max_depth - 1)
        except (jsondata.TooDeep, UnicodeError):
            return Answer(status, error=TransportError.UNREADABLE)
        return self.clean(policy, status, event)

    def clean(
        self, policy: Policy, status: int, value: Json, media_type: str = media.JSON, size: int = 0
    ) -> Answer:
        clean, body = self.echoes.of(policy).clean(value, size)
        has_echo = clean is not value and clean != value
        return Answer(status, body, value=clean, media_type=media_type, has_echo=has_echo)

    def _may_show(self, policy: Policy, media_type: str) -> bool:
        """The proxy passes a type on in a header, where nothing could mask it."""
        return not (
            media_type == media.MCP_BLOCKS
            or sum(map(str.isdigit, media_type)) > _MOST_DIGITS
            or self.echoes.of(policy).is_in(media_type.encode())
            or policy.scanner.spans(media_type)
        )

    def _file(self, policy: Policy, tool: Tool, status: int, data: bytes, sent_as: str) -> Answer:
        if not tool.allows_binary(sent_as):
            return Answer(status, error=TransportError.BINARY, media_type=sent_as)
        if self.echoes.of(policy).is_in(data):
            raise ValueError
        value = {"content_type": sent_as, "base64": base64.b64encode(data).decode()}
        body = jsondata.encode(value)
        return Answer(status, body, value=value, media_type=sent_as, layout=_FILE)

    def _value(self, policy: Policy, data: bytes, media_type: str, charset: str) -> Json:
        kind = media.kind_of(media_type)
        text = media.text_of(data, charset)
        # A text keeps its byte order mark, so that it can be saved as it was.
        text = text if kind in ("text", "binary") else text.removeprefix("\ufeff")
        if kind == "json":
            return jsondata.parse(text.encode(), policy.limits.max_depth)
        if "\0" in text or kind == "events":
            raise ValueError
        if kind == "form":
            # Decoding would cut up a credential that holds a bare "&" or "=".
            fields = forms.decode(self.echoes.of(policy).secrets().without_long(text.strip()))
            return {k: v if v[1:] else v[0] for k, v in fields.items()}
        return text


def _is_file(tool: Tool, data: bytes, media_type: str) -> bool:
    """Vendors name types of their own for text, such as application/vnd.github.diff."""
    if media.kind_of(media_type) != "binary":
        return False
    return tool.pii == "off" or media.is_opaque(media_type) or media.plain_text(data) is None


def json_or_text(text: str, max_depth: int) -> Json:
    """For a place that has no type: an object or a list is read as one, to be scanned as data."""
    if text.lstrip()[:1] in ("{", "["):
        with suppress(jsondata.NotJson):
            return jsondata.parse(text.encode(), max_depth)
    return text
