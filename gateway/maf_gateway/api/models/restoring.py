"""Gives a reply the values and the tool names that the provider knows by others."""

from __future__ import annotations

import re
from collections.abc import Mapping

from maf_gateway.jsondata import Json
from maf_gateway.placeholder_text import OPENS_PLACEHOLDER, with_values
from maf_gateway.upstreams.echoes import EchoFilter, StreamFilter
from maf_pii.encodings import base64_text

_HALF_AN_ESCAPE = r"(?:%3?|&(?:[lg]t?)?|\\(?:u0{0,2}3?)?)"
_UNFINISHED = re.compile(
    rf"(?:{OPENS_PLACEHOLDER}(?:[A-Z][A-Z0-9_]{{0,64}}[0-9a-f]{{0,10}}{_HALF_AN_ESCAPE}?)?|{_HALF_AN_ESCAPE})\Z"
)
_LONGEST_PLACEHOLDER = 90
_JSON_TEXTS = ("arguments", "partial_json")


class Originals:
    def __init__(
        self, values: Mapping[str, str], aliases: Mapping[str, str], *, answers_in_json: bool
    ) -> None:
        self.values, self.aliases, self.answers_in_json = values, aliases, answers_in_json

    def in_value(self, value: Json, key: str = "") -> Json:
        """Restores every string but a signed one, which must go back as it came."""
        if not (self.values or self.aliases):
            return value
        if isinstance(value, str):
            if key in ("name", "tool_name") and value in self.aliases:
                return self.aliases[value]
            is_answer = self.answers_in_json and key in ("content", "text")
            return self.in_whole_text(value, in_json=is_answer or key in _JSON_TEXTS)
        if isinstance(value, list):
            return [self.in_value(item, key) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") == "tool_use":
            data = {"input": self._in_data(value["input"])} if "input" in value else {}
            return value | {"name": self.in_value(value.get("name"), "name")} | data
        if value.get("signature"):
            return value
        return {name: self.in_value(member, name) for name, member in value.items()}

    def in_whole_text(self, text: str, *, in_json: bool) -> str:
        if not self.values:
            return text
        pieces, done = [], 0
        for start, end, decoded in base64_text.runs(text):
            pieces += [text[done:start], decoded.encode(self.in_text(decoded.text, in_json=False))]
            done = end
        return self.in_text("".join([*pieces, text[done:]]), in_json=in_json)

    def in_text(self, text: str, *, in_json: bool) -> str:
        return with_values(text, self.values.get, in_json=in_json) if self.values else text

    def _in_data(self, value: Json) -> Json:
        """A tool's arguments, in which no key has a meaning for the gateway."""
        if isinstance(value, dict):
            return {self._in_data(key): self._in_data(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(self._in_data, value))
        return self.in_whole_text(value, in_json=False) if isinstance(value, str) else value


class StreamedText:
    """Keeps back an end that may be the start of a placeholder or a credential."""

    def __init__(self, originals: Originals, echoes: EchoFilter, *, in_json: bool) -> None:
        self._originals, self._echoes, self._in_json = originals, StreamFilter(echoes), in_json
        self._unsent = ""
        self.pieces: list[str] = []

    def feed(self, piece: str) -> str:
        text, self._unsent = self._unsent + self._echoes.feed(piece), ""
        self.pieces.append(piece)
        if self._originals.values and (start := _UNFINISHED.search(text[-_LONGEST_PLACEHOLDER:])):
            text, self._unsent = text[: -len(start[0])], start[0]
        return self._originals.in_text(text, in_json=self._in_json)

    def flush(self) -> str:
        text, self._unsent = self._unsent + self._echoes.rest(), ""
        return self._originals.in_text(text, in_json=self._in_json)
