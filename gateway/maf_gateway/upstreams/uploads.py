"""A file in a call's arguments: {filename, content_type, and either text or base64}.

The checks see a text file's `text`. Of a binary file they see only its `size` and `sha256`, which
keeps its content out of the audit, and binds approvals and idempotency keys to it.
"""

from __future__ import annotations

import base64
import codecs
import hashlib
import mimetypes
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from maf_gateway import media
from maf_gateway.errors import invalid_argument
from maf_gateway.jsondata import Json
from maf_pii.encodings import base64_text

Contents = Mapping[str, bytes]
"""The content of a call's binary files, by SHA-256."""

_LEFT_OUT = "(binary data)"
_GIVEN = {"filename", "content_type", "text", "base64"}
_MAX_HEADER_LENGTH = 1024
_SHORTEST_LEGACY_TEXT = 16
_CONTROLS = bytes({*range(32), 127} - set(b"\t\n\v\f\r\x1b"))
_NOT_ASCII = bytes(range(128, 256))
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Upload(NamedTuple):
    shown: dict[str, Json]
    """What takes the file's place in the arguments."""
    data: bytes
    is_plain_text: bool


def is_file(value: Json) -> bool:
    """In a multipart body, `filename` tells a file from a field that is an object."""
    return (
        isinstance(value, dict)
        and "filename" in value
        and not value.keys().isdisjoint(("text", "base64", "sha256"))
    )


def map_files(arguments: Json, whole: str | None, change: Callable[[str, Json], Json]) -> Json:
    """Changes the argument `whole`, or else each file that is an argument or an item of one."""
    if whole:
        given = arguments.get(whole)
        return arguments if given is None else arguments | {whole: change(whole, given)}
    return _map_items(arguments, lambda name, v: change(name, v) if is_file(v) else v)


def read_file(name: str, given: Json, fixed_type: str | None = None) -> Upload:
    """The content decides whether a file is text, whatever type its sender claims."""
    members = {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else {}
    if (
        members.keys() - _GIVEN
        or ("text" in members) == ("base64" in members)
        or not all(isinstance(value, str) for value in members.values())
    ):
        raise invalid_argument(name, "a file has filename, content_type, and text or base64")
    filename = members.get("filename")
    claimed = fixed_type or members.get("content_type") or _type_by_name(filename or "")
    if claimed and not _is_media_type(claimed):
        raise invalid_argument(name, "its content_type must be a media type, such as image/png")
    charset = media.read_type(claimed or "")[1]
    data = _bytes(name, members, charset)
    text, charset = _text(data, charset)
    # Text that may be part of a binary format is scanned, and must be of an allowed type as well.
    is_plain = text is not None and media.plain_text(text.encode()) is not None
    unnamed = "text/plain" if is_plain and filename is not None else media.BINARY
    shown = {"filename": filename, "content_type": claimed or unnamed, "size": len(data)}
    if text is None:
        shown["sha256"] = hashlib.sha256(data).hexdigest()
    else:
        shown |= {"text": text} | ({} if charset == "utf-8" else {"charset": charset})
    return Upload(shown, data, is_plain)


def content_of(name: str, shown: Json, contents: Contents) -> bytes:
    if "sha256" in shown:
        return contents[shown["sha256"]]
    return _bytes(name, shown, shown.get("charset", "utf-8"))


def as_given(shown: Json, contents: Contents) -> dict[str, Json]:
    """The file as a caller would write it, which is what an input schema describes."""
    given = {key: value for key, value in shown.items() if key in _GIVEN and value is not None}
    if "sha256" in shown:
        given["base64"] = base64.b64encode(contents[shown["sha256"]]).decode()
    return given


def without_binary(arguments: Json, whole: str | None) -> Json:
    """For the scan of a call whose files are not read. `whole` may be base64 by itself."""

    def kept(encoded: Json) -> Json:
        # The scan masks text that is in base64.
        return (
            _LEFT_OUT if isinstance(encoded, str) and not base64_text.decode(encoded) else encoded
        )

    def shown(name: str, value: Json) -> Json:
        if isinstance(value, dict) and "base64" in value:
            is_named = not value.keys().isdisjoint(("filename", "content_type"))
            return value | {"base64": kept(value["base64"])} if is_named or name == whole else value
        return kept(value) if name == whole else value

    return _map_items(arguments, shown) if isinstance(arguments, dict) else arguments


def _map_items(arguments: Json, change: Callable[[str, Json], Json]) -> Json:
    return {
        name: [change(name, v) for v in value] if type(value) is list else change(name, value)
        for name, value in arguments.items()
    }


def _bytes(name: str, members: Mapping[str, Json], charset: str) -> bytes:
    try:
        if "text" in members:
            media.text_of(b"", charset)
            return str(members["text"]).encode(charset)
        return base64.b64decode("".join(members["base64"].split()), validate=True)
    except (LookupError, ValueError):
        cause = "text does not fit its charset" if "text" in members else "base64 is not valid"
        raise invalid_argument(name, f"its {cause}") from None


def _text(data: bytes, claimed: str) -> tuple[str | None, str]:
    """The text that the data holds, if any, with a charset that gives the same bytes back."""
    charsets = ["utf-8", *([claimed] if _keeps_ascii(claimed) else [])]
    if len(data) >= _SHORTEST_LEGACY_TEXT and _count(data, _NOT_ASCII) * 3 <= len(data):
        charsets.append("latin-1")
    # These come last, since they would also decode ASCII that is put behind a false mark.
    charsets += [charset for bom, charset in _BOMS.items() if data.startswith(bom)]
    charsets += [c for at, c in enumerate(("utf-16-be", "utf-16-le")) if not any(data[at:64:2])]
    for charset in dict.fromkeys(charsets):
        with suppress(UnicodeError):
            text = data.decode(charset)
            # A few control characters, or padding at either end, do not make text binary.
            inner = text.encode().strip(_CONTROLS)
            is_text = _count(inner, _CONTROLS) * 50 <= len(inner) if inner else not data
            if is_text and text.encode(charset) == data:
                return text, charset
    return None, ""


def _keeps_ascii(charset: str) -> bool:
    printable = bytes(range(32, 92)) + bytes(range(93, 126))
    with suppress(LookupError, UnicodeError):
        return media.text_of(printable, charset) == printable.decode()
    return False


def _count(data: bytes, among: bytes) -> int:
    return len(data) - len(data.translate(None, among))


def _is_media_type(claimed: str) -> bool:
    is_one_line = claimed.isascii() and claimed.isprintable() and len(claimed) <= _MAX_HEADER_LENGTH
    return is_one_line and claimed.lower().startswith(media.read_type(claimed)[0])


def _type_by_name(filename: str) -> str | None:
    return _extensions().get(f".{filename.rpartition('.')[2].lower()}") if "." in filename else None


@cache
def _extensions() -> dict[str, str]:
    """Python's own table, so that every replica makes the same guess."""
    return mimetypes.MimeTypes().types_map[True]
