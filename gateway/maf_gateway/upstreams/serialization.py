"""Writes the arguments of a query or a body in its encoding."""

from __future__ import annotations

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from maf_gateway import forms, jsondata, media
from maf_gateway.errors import invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.schema.spec import Encoding
from maf_gateway.upstreams import multipart, nested_fields, uploads

# RFC 3986's reserved characters, less those that could end a value or change it: & ; = + # [ ]
_RESERVED = ":/?@!$'()*,"


class Value(NamedTuple):
    argument: str
    value: Json


def unescaped(endpoint: Endpoint, argument: str) -> str:
    if argument in endpoint.allow_reserved:
        return _RESERVED
    return "," if endpoint.separators.get(argument) == "," else ""


@dataclass(slots=True)
class Serializer:
    """Each method takes values by the names under which they are sent."""

    endpoint: Endpoint
    also_nested: Collection[str]
    unindexed: Collection[str]
    contents: uploads.Contents

    def form(self, values: Mapping[str, Value]) -> str:
        return forms.join(
            (key, item, unescaped(self.endpoint, argument))
            for argument, key, item in self._fields(values)
        )

    def body(
        self, values: Mapping[str, Value], encoding: Encoding, whole: str | None
    ) -> tuple[bytes, str | None]:
        """The body, and its content type if the arguments decide that."""
        if encoding == "multipart":
            parts = (self._part(*field) for field in self._fields(values))
            return multipart.encode(list(islice(parts, multipart.MAX_PARTS + 1)))
        if whole is None:
            if encoding == "form":
                return self.form(values).encode(), None
            return jsondata.encode({key: value for key, (_, value) in values.items()}), None
        value = values[whole].value if whole in values else None
        if encoding == "json":
            return jsondata.encode(value), None
        if encoding == "form" and isinstance(value, dict):
            return self.form({key: Value(whole, v) for key, v in value.items()}).encode(), None
        if encoding == "binary" and isinstance(value, dict):
            return uploads.content_of(whole, value, self.contents), value["content_type"]
        if encoding == "text" and isinstance(value, str):
            return value.encode(), None
        if encoding == "binary" and isinstance(value, str):
            with suppress(ValueError):
                return base64.b64decode(value, validate=True), None
        needed = {"form": "an object", "text": "text", "binary": "a file, or base64"}[encoding]
        raise invalid_argument(whole, f"it must be {needed}")

    def _fields(self, values: Mapping[str, Value]) -> Iterator[tuple[str, str, Json]]:
        """Each field's argument, name and value."""
        arguments = self.endpoint.nested.union(self.also_nested)
        nested = {key for key, (argument, _) in values.items() if argument in arguments}
        nested.update(self.endpoint.placements[name][1] for name in self.endpoint.nested)
        for key, (argument, value) in values.items():
            # The tool would take it for a member of the other, where no rule has seen it.
            if "[" in key and (outer := key.partition("[")[0]) in nested:
                raise invalid_argument(argument, f"give it as a member of '{outer}'")
            if argument in arguments:
                indexed = argument not in self.unindexed
                for name, item in nested_fields.flattened(key, value, indexed=indexed):
                    yield argument, name, item
            else:
                yield from ((argument, key, item) for item in forms.items_of(value))

    def _part(self, argument: str, name: str, value: Json) -> multipart.Part:
        if uploads.is_file(value):
            data = uploads.content_of(argument, value, self.contents)
            return multipart.Part(name, value["filename"], value["content_type"], data)
        content_type = media.JSON if isinstance(value, dict | list) else None
        return multipart.Part(name, None, content_type, forms.as_text(value).encode())
