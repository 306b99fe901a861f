"""Reading a Content-Type, and what a media type means for scanning."""

from __future__ import annotations

import encodings.aliases
import mimetypes
import re
from functools import lru_cache
from typing import Literal

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
EVENTS = "text/event-stream"
BINARY = "application/octet-stream"
MCP_BLOCKS = "application/vnd.maf.mcp-content+json"
"""Release 0.1.0 stored a result's content blocks under this type, with no layout."""

Kind = Literal["json", "form", "text", "events", "binary"]

_TEXTUAL = ("xml", "yaml", "ndjson", "jsonl", "json-seq", "javascript", "/graphql", "/sql", "/toml")
_JSON = re.compile(r"[/+]json\Z|/x-amz-json-[0-9.]+\Z")
# These can be all ASCII, and yet hold what no scan can read, and what a mask would break.
_OPAQUE = re.compile(
    r"(image|audio|video|font|model)/|application/(octet-stream|pdf|rtf|postscript)"
)
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_NAME = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"
_TYPE = re.compile(rf"({_NAME}/{_NAME})[ \t]*(?:;|\Z)")
_CHARSET = re.compile(r';[ \t]*charset="?([^"; \t]+)')
# Python has further codecs, which are no charsets. One, punycode, takes quadratic time.
_CHARSETS = {*encodings.aliases.aliases, *encodings.aliases.aliases.values(), "cp874", "koi8_u"}


@lru_cache(maxsize=256)
def read_type(header: str) -> tuple[str, str]:
    """The media type and charset. aiohttp's parser raises on some headers, or is slow."""
    header = header.strip().lower()
    named, charset = _TYPE.match(header), _CHARSET.search(header)
    return named[1] if named else BINARY, charset[1] if charset else "utf-8"


def text_of(data: bytes, charset: str) -> str:
    """Raises LookupError or UnicodeError."""
    if charset != "utf-8" and encodings.normalize_encoding(charset) not in _CHARSETS:
        raise LookupError
    return data.decode(charset)


@lru_cache(maxsize=256)
def kind_of(media_type: str) -> Kind:
    if _JSON.search(media_type):
        return "json"
    if media_type in (FORM, EVENTS):
        return "form" if media_type == FORM else "events"
    return "text" if media_type.startswith("text/") or media_type.endswith(_TEXTUAL) else "binary"


def is_opaque(media_type: str) -> bool:
    """Policy must allow such a type, whatever its bytes are."""
    return kind_of(media_type) == "binary" and bool(_OPAQUE.match(media_type))


def plain_text(data: bytes) -> str | None:
    """The text in data that came as a file, if it is plain UTF-8."""
    if data.startswith(b"%PDF-") or _CONTROL.search(data):
        return None
    try:
        return data.decode()
    except UnicodeError:
        return None


def registered(media_type: str) -> str | None:
    """The type, if it is a well-known one, and so safe to quote without a scan."""
    return media_type if mimetypes.guess_extension(media_type) else None


def plainest(media_type: str) -> str:
    """The common type that is read in the same way."""
    if media_type.endswith("xml"):
        return "application/xml"
    return {"json": JSON, "text": "text/plain"}.get(kind_of(media_type), BINARY)
