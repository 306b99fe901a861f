"""Which path parameters take slashes. OpenAPI has no way to say so, and vendors have several."""

from __future__ import annotations

import re
from collections.abc import Sequence

from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import Document
from maf_gateway.policy.importers.openapi.shapes import shape_of
from maf_gateway.policy.importers.openapi.wire import is_marked

_MARKERS = ("x-multi-segment", "allowReserved")
_NAMES_A_PATH = re.compile(r"(?i).*path|(branch|ref)([_-]?name)?|basehead|archive")
_ASKS_FOR_ESCAPES = re.compile(r"(?i)(url|uri|percent)[ -]?(encod|escap)|%2F")
_SLASH_OUTSIDE_A_CLASS = re.compile(r"(?:[^\[/]|\[[^\]]*\])*+/")


def with_slashes(document: Document, path: str, parameters: Sequence[dict[str, Json]]) -> list[str]:
    # A server that wants one value of a path escaped routes by segments, and wants them all so.
    may_guess = not any(_ASKS_FOR_ESCAPES.search(str(p.get("description"))) for p in parameters)

    def takes_slashes(name: str, parameter: dict[str, Json]) -> bool:
        if is_marked(path, name) or any(parameter.get(key) is True for key in _MARKERS):
            return path.count(f"{{{name}}}") <= 1
        schema = document.resolved(parameter.get("schema"), "a schema")
        if not may_guess or shape_of(document, schema).types - {"string"} or "enum" in schema:
            return False
        is_named_so = path.endswith(f"/{{{name}}}") and _NAMES_A_PATH.fullmatch(name)
        is_likely = is_named_so or _SLASH_OUTSIDE_A_CLASS.match(str(schema.get("pattern")))
        return bool(is_likely) and path.count(f"{{{name}}}") == 1

    return [p["name"] for p in parameters if takes_slashes(p["name"], p)]
