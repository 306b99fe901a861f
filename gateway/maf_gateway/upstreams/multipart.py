"""Reads and writes a multipart/form-data body (RFC 7578)."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from maf_gateway.errors import Code, Refusal, invalid_argument

MEDIA_TYPE = "multipart/form-data"
MAX_PARTS = 1000
MAX_NAME_LENGTH = 1024

_NOT_ENCODED = (b"7bit", b"8bit", b"binary")

# Its warnings quote bytes of the request, and the caller is told of each error anyway.
logging.getLogger("python_multipart").setLevel(logging.ERROR)


class Part(NamedTuple):
    name: str
    filename: str | None
    content_type: str | None
    data: bytes


def encode(parts: Sequence[Part]) -> tuple[bytes, str]:
    """The body and its content type. No caller can know the boundary."""
    _check_count(len(parts))
    boundary, pieces = secrets.token_hex(16), []
    for name, filename, content_type, data in parts:
        head = f"--{boundary}\r\nContent-Disposition: form-data; name={_quoted(name, name)}"
        if filename is not None:
            head += f"; filename={_quoted(name, filename)}"
        if content_type:
            head += f"\r\nContent-Type: {content_type}"
        pieces += [head.encode(), b"\r\n\r\n", data, b"\r\n"]
    return b"".join([*pieces, f"--{boundary}--\r\n".encode()]), f"{MEDIA_TYPE}; boundary={boundary}"


def _quoted(name: str, text: str) -> str:
    if len(text) > MAX_NAME_LENGTH or any(c < " " or c == "\x7f" for c in text):
        message = f"a name has at most {MAX_NAME_LENGTH} characters, and no control character"
        raise invalid_argument(name[:MAX_NAME_LENGTH], message)
    # Browsers write a quote as %22, which no parser takes for the end of the name.
    return '"' + text.replace("\\", "\\\\").replace('"', "%22") + '"'


def decode(data: bytes, content_type: str) -> list[Part]:
    """Raises UnicodeError unless the names are UTF-8."""
    reader = _Reader()
    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _malformed("its Content-Type names no boundary")
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: reader.field.extend(data[start:end]),
                "on_header_value": lambda data, start, end: reader.value.extend(data[start:end]),
                "on_header_end": reader.end_header,
                "on_part_data": lambda data, start, end: reader.data.extend(data[start:end]),
                "on_part_end": reader.end_part,
                "on_end": reader.end,
            },
        )
        parser.write(data)
    except FormParserError:
        raise _malformed("it does not follow RFC 7578") from None
    if not reader.is_whole:
        raise _malformed("it does not end with its boundary")
    return reader.parts


class _Reader:
    def __init__(self) -> None:
        self.field, self.value, self.data = bytearray(), bytearray(), bytearray()
        self.parts: list[Part] = []
        self.is_whole = False
        self._headers: dict[bytes, bytes] = {}

    def end_header(self) -> None:
        if (name := bytes(self.field).lower()) in self._headers:
            raise _malformed("a part has a header twice")
        self._headers[name] = bytes(self.value).strip()
        self.field.clear()
        self.value.clear()

    def end_part(self) -> None:
        _check_count(len(self.parts) + 1)
        headers, self._headers = self._headers, {}
        kind, options = parse_options_header(headers.get(b"content-disposition"))
        if kind != b"form-data" or not (name := options.get(b"name")):
            raise _malformed("a part has no Content-Disposition with form-data and a name")
        if headers.get(b"content-transfer-encoding", b"binary").lower() not in _NOT_ENCODED:
            raise _malformed("a part has a Content-Transfer-Encoding; send its bytes as they are")
        filename = options[b"filename"].decode() if b"filename" in options else None
        content_type = headers.get(b"content-type", b"").decode() or None
        self.parts.append(Part(name.decode(), filename, content_type, bytes(self.data)))
        self.data.clear()

    def end(self) -> None:
        self.is_whole = True


def _check_count(parts: int) -> None:
    if parts > MAX_PARTS:
        raise Refusal(Code.ERR723, f"A multipart body has at most {MAX_PARTS} parts.")


def _malformed(cause: str) -> Refusal:
    return Refusal(Code.ERR721, f"The multipart body cannot be read: {cause}.")
