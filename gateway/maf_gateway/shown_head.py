"""A tool's status and reply headers, masked, as its caller may see them."""

from __future__ import annotations

from typing import NamedTuple

from maf_gateway.jsondata import Json


class ShownLink(NamedTuple):
    header: str
    rel: str
    url: str
    parameters: str
    is_proxied: bool = False
    """The URL is a path on the gateway."""
    has_route: bool = False
    tool: str | None = None
    """A granted tool that the URL stands for, with `arguments`."""
    arguments: Json = None


class ShownHead(NamedTuple):
    status: int
    fields: dict[str, str]
    links: list[ShownLink]
    omitted: list[str]
    """Headers that were too long or malformed."""

    @property
    def location(self) -> ShownLink | None:
        return next((link for link in self.links if link.header == "Location"), None)

    def document(self) -> dict[str, Json]:
        links = [
            {"rel": link.rel, "url": link.url}
            | ({"tool": link.tool, "arguments": link.arguments} if link.tool else {})
            for link in self.links
        ]
        members = {"headers": self.fields, "links": links, "omitted": self.omitted}
        return {"status": self.status} | {name: found for name, found in members.items() if found}
