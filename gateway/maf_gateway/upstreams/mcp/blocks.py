"""Lets through the binary content blocks that a tool's policy allows, and names the others."""

from __future__ import annotations

import base64

from maf_gateway import media
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.layout import Path, paths_of, replaced

_TEXTUAL = ("text", "resource_link")
_WITHHELD = "(withheld)"


class Blocks:
    """The blocks of one result. A server may repeat their data in its structured content."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._passed: set[str] = set()
        self._refused: set[str] = set()
        self._count = 0
        self._withheld: list[str] = []

    @property
    def all_withheld_as(self) -> str | None:
        """A media type among them, if no block is left."""
        return self._withheld[0] if 0 < self._count == len(self._withheld) else None

    def block(self, block: dict[str, Json]) -> dict[str, Json]:
        if block["type"] == "resource":
            return block | {"resource": self.contents(block["resource"])}
        self._count += 1
        if block["type"] not in _TEXTUAL and (note := self._refusal(block, "data")):
            return {"type": "text", "text": note}
        return block

    def contents(self, resource: dict[str, Json]) -> dict[str, Json]:
        self._count += 1
        if "blob" in resource and (note := self._refusal(resource, "blob")):
            return {"uri": resource["uri"], "mimeType": "text/plain", "text": note}
        return resource

    def located(self, value: Json) -> tuple[Json, tuple[Path, ...]]:
        """The value with no copy of what was withheld, and where it has what was allowed."""
        copies = paths_of(value, self._refused - self._passed)
        value = replaced(value, dict.fromkeys(copies, _WITHHELD))
        return value, tuple(paths_of(value, self._passed))

    def _refusal(self, holder: dict[str, Json], key: str) -> str | None:
        media_type = media.read_type(holder.get("mimeType") or "")[0]
        encoded, named = holder.get(key), media.registered(media_type) or "its type"
        try:
            data = base64.b64decode("".join(holder[key].split()), validate=True)
        except (AttributeError, KeyError, ValueError):
            if self._tool.pii == "off":
                return None
            cause = "it is not of a kind that the gateway can read"
        else:
            is_text = not media.is_opaque(media_type) and media.plain_text(data) is not None
            if is_text or self._tool.allows_binary(media_type):
                self._passed.update(filter(None, [encoded]))
                return None
            cause = f"it is binary data, and the tool's binary_types does not list {named}"
        if encoded and isinstance(encoded, str):
            self._refused.add(encoded)
        self._withheld.append(media_type)
        return f"[The gateway withheld a part of this result: {cause}.]"
