"""Tells which of an MCP server's resources a URI names, by RFC 6570 templates."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import unquote

import re2

MAX_URI = 8192

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([\w.%,:*-]+)\}")
_EXPANSIONS = {
    "": r"[^/?#]+",
    "+": r".+",
    "#": r"(?:#.*)?",
    ".": r"(?:\.[^/?#]*)?",
    "/": r"(?:/[^?#]*)?",
    ";": r"(?:;[^/?#]*)?",
    "?": r"(?:\?[^#]*)?",
    "&": r"(?:&[^#]*)?",
}
_DOT_SEGMENT = re.compile(r"(?:^|[/:=])\.\.?(?:[/?#&;]|$)")
_DECODINGS = 3


class UriTemplate:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        pieces = _EXPRESSION.split(text)
        literals = pieces[::3]
        if any("{" in literal or "}" in literal for literal in literals):
            raise ValueError("write a URI, or a template such as notes://{id} or file:///{+path}")
        self.text, self.is_fixed = text, len(pieces) == 1
        self.specificity = self.is_fixed, sum(map(len, literals)), "{+" not in text
        pattern = re2.escape(literals[0])
        for operator, names, literal in zip(pieces[1::3], pieces[2::3], literals[1:], strict=True):
            # Servers write {path*} for a value with slashes.
            is_wildcard = not operator and names.endswith("*")
            pattern += _EXPANSIONS["+" if is_wildcard else operator] + re2.escape(literal)
        self._pattern = None if self.is_fixed else re2.compile(pattern)

    def covers(self, uri: str) -> bool:
        return bool(self._pattern.fullmatch(uri)) if self._pattern else uri == self.text


class Resources:
    """The resource entries of one server. A URI belongs to the most specific that covers it."""

    def __init__(self, entries: Iterable[tuple[str, UriTemplate]]) -> None:
        ranked = sorted(entries, key=lambda entry: entry[1].specificity, reverse=True)
        self._fixed = {one.text: name for name, one in ranked if one.is_fixed}
        self._loosely = {_loose(uri): name for uri, name in self._fixed.items()}
        self._templates = [(name, one) for name, one in ranked if not one.is_fixed]

    def entry_for(self, uri: str) -> str | None:
        """None too for a spelling that a server might take for another entry's resource."""
        if uri in self._fixed:
            return self._fixed[uri]
        if len(uri) > MAX_URI or uri != uri.strip() or not uri.isprintable():
            return None
        if _DOT_SEGMENT.search(plain := _decoded(uri)) or _loose(uri) in self._loosely:
            return None
        spellings = uri, plain, _bare(plain), _loose(uri)
        for name, template in self._templates:
            if any(map(template.covers, spellings)):
                return name if template.covers(uri) else None
        return None


def _decoded(uri: str) -> str:
    for _ in range(_DECODINGS):
        uri = unquote(uri)
    return uri.replace("\\", "/")


def _bare(uri: str) -> str:
    """With no query or fragment, and no empty segment."""
    scheme, mark, rest = re.split("[?#]", uri, maxsplit=1)[0].partition("://")
    return scheme + mark + re.sub("/{2,}", "/", rest).rstrip("/")


def _loose(uri: str) -> str:
    return _bare(_decoded(uri)).lower()
