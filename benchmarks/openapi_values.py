"""Makes up a value for a schema of an OpenAPI document, with every field filled in."""

from __future__ import annotations

import functools
import itertools
import random
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from hypothesis import Phase, find, settings, strategies

FILE = {"filename": "a.png", "content_type": "image/png", "base64": "iVBORw0KGgoAAAAA"}

_DEEPEST_OPTIONAL = 3
_FORMATS = {
    "date": "2026-03-20",
    "date-time": "2026-03-20T09:15:00Z",
    "email": "buyer@example.com",
    "hostname": "shop.example.com",
    "ipv4": "192.0.2.1",
    "time": "09:00:00",
    "uri": "https://example.com/a?b=c",
    "uuid": "7c1e9a52-3b4d-4e6f-8046-2125550142ab",
}
_numbers = itertools.count(1)


class Values:
    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root

    def follow(self, node: Any) -> Any:
        while "$ref" in node:
            steps, node = unquote(node["$ref"]).split("/")[1:], self.root
            for step in (s.replace("~1", "/").replace("~0", "~") for s in steps):
                node = node[int(step) if isinstance(node, list) else step]
        return node

    def merged(self, schema: Any) -> dict[str, Any]:
        whole = dict(self.follow(schema))
        alternatives = whole.get("oneOf") or whole.get("anyOf") or []
        for part in map(self.merged, [*whole.get("allOf", []), *alternatives[:1]]):
            properties = dict(whole.get("properties", {}))
            for name, inner in part.get("properties", {}).items():
                properties[name] = (
                    {"allOf": [properties[name], inner]} if name in properties else inner
                )
            required = whole.get("required", []) + part.get("required", [])
            whole = part | whole | {"properties": properties, "required": required}
        return whole

    def value(self, schema: Any, depth: int = 0, *, has_files: bool = False) -> Any:
        schema = self.merged(schema)
        kind = schema.get("type", "object" if schema.get("properties") else "string")
        kind = kind[0] if isinstance(kind, list) else kind
        if has_files and (kind == "file" or schema.get("format") == "binary"):
            return FILE
        if "const" in schema or "enum" in schema:
            return schema.get("const", schema.get("enum", [None])[0])
        if kind == "object":
            fields: dict[str, Any] = {name: {} for name in schema.get("required", ())} | schema.get(
                "properties", {}
            )
            if not fields and (others := schema.get("additionalProperties")):
                return {"key": self.value(others if isinstance(others, dict) else {}, depth + 1)}
            # A form cannot hold an empty object.
            needed = schema.get("required") or list(fields)[: depth < 2 * _DEEPEST_OPTIONAL]
            return {
                name: self.value(inner, depth + 1, has_files=has_files)
                for name, inner in fields.items()
                if not self.merged(inner).get("readOnly")
                and (depth < _DEEPEST_OPTIONAL or name in needed)
            }
        if kind == "array":
            # Made-up items may be equal.
            wanted = 1 if schema.get("uniqueItems") else 2
            count = min(schema.get("maxItems", 99), max(schema.get("minItems", 0), wanted))
            return [
                self.value(schema.get("items", {}), depth + 1, has_files=has_files)
                for _ in range(count)
            ]
        if kind in ("integer", "number"):
            return min(schema.get("minimum", 0) + next(_numbers), schema.get("maximum", 2**31))
        if kind == "boolean":
            return True
        shortest, longest = schema.get("minLength", 1), schema.get("maxLength", 1000)
        if "pattern" in schema:
            # Python lacks some of the syntax that vendors use.
            with suppress(re.error):
                return _matching(schema["pattern"], shortest, longest)
        text = f"v{next(_numbers)} a/b&c=d".ljust(shortest, "x")[:longest]
        return _FORMATS.get(schema.get("format", ""), text)


@functools.cache
def _matching(pattern: str, shortest: int, longest: int) -> str:
    return find(
        strategies.from_regex(pattern, fullmatch=True),
        lambda text: shortest <= len(text) <= longest,
        settings=settings(database=None, phases=[Phase.generate]),
        random=random.Random(0),
    )
