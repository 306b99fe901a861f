"""Quoted-printable, as in the body of an email, and the encoded words of its headers."""

import binascii
import re
from collections.abc import Iterator

from maf_pii.encodings import base64_text
from maf_pii.encodings.escaping import Component, Escaping, byte_escapes, decoded_bytes
from maf_pii.normalization import View

_ESCAPE = byte_escapes("=")
_SOFT_BREAK = re.compile(r"=\r?\n")
ANY_ESCAPE = re.compile(r"=(?:[0-9A-F]{2}|\r?\n)")
_LINE_WITH_EQUALS = re.compile(r"(?m)^[^=\n]*+=.*+\n?")
_STRAY_EQUALS = re.compile(r"=(?![0-9A-F]{2}|\r?\n)")
_DECLARED = re.compile(r"(?i)encoding[\"']?: *[\"']?quoted-printable")
# `PORT=80` is valid quoted-printable too. These escapes are unlikely to be assignments.
_TELLING_ESCAPE = re.compile(
    r"=(?:3D|40[A-Za-z][\w-]{0,63}+\.[A-Za-z]|[0-9A-F]{2}[A-Za-z0-9]{0,32}+=[0-9A-F]{2})"
)
_ENCODED_WORD = re.compile(r"=\?[\w-]{1,32}+\?[Qq]\?([^?\s]++)\?=(?P<address> <)?")
_LAST_WORD = re.compile(r"(?<![^\s:\"'])[A-Za-z0-9+/_-]++=\Z")
_CONTINUES = re.compile(r"(?!--|[\w.-]{1,64}+:\s)\S")
# An encoder breaks a line at 76 characters, or up to two escapes earlier.
_FULL_WIDTHS = range(70, 78)


def _decode(text: str) -> View:
    joined = View(text).replacing((*match.span(), "") for match in _SOFT_BREAK.finditer(text))
    return joined.replacing(decoded_bytes(_ESCAPE, joined.text))


def _encode(new: str, written: str) -> str:
    return binascii.b2a_qp(new.encode("utf-8", "replace")).decode()


def _encode_word(new: str, written: str) -> str:
    return "".join(
        [chr(b) if bytes([b]).isalnum() else f"={b:02X}" for b in new.encode("utf-8", "replace")]
    )


ESCAPING = Escaping(_decode, _encode)
_IN_A_WORD = Escaping(lambda text: _decode(text.replace("_", " ")), _encode_word)


def words(text: str) -> Iterator[Component]:
    """Yield the text of each word in RFC 2047's Q encoding. One before an address is a name."""
    for word in _ENCODED_WORD.finditer(text):
        yield Component(*word.span(1), _IN_A_WORD, True, "sender" if word["address"] else "")


def _is_padding(line: str, continues: bool) -> bool:
    """Return whether the equals sign that ends a line belongs to base64."""
    word = _LAST_WORD.search(line)
    if not word or len(word[0]) % 4 or (continues and len(line) in _FULL_WIDTHS):
        return False
    return len(word[0]) >= base64_text.MIN_LENGTH or (word[0] == line and not continues)


def _is_telling_break(line: str, following: str) -> bool:
    """Return whether a line is broken as an encoder would, and not after a variable's name."""
    if len(line) in _FULL_WIDTHS:
        return True
    word = line.rpartition(" ")[2][:-1]
    return bool(word) and (not word.isidentifier() or (following.islower() and not word.isupper()))


def blocks(text: str) -> Iterator[tuple[int, int]]:
    """Yield each range of lines that is valid quoted-printable, and is unlikely to be by chance."""
    if not ANY_ESCAPE.search(text):
        return
    is_declared = ("rintable" in text or "RINTABLE" in text) and bool(_DECLARED.search(text))
    start, is_encoded = 0, False
    for match in _LINE_WITH_EQUALS.finditer(text):
        line = match[0].rstrip("\r\n")
        is_broken = line.endswith("=")
        continues = is_broken and _CONTINUES.match(text, match.end()) is not None
        if _STRAY_EQUALS.search(match[0]) or (is_broken and _is_padding(line, continues)):
            if is_encoded:
                yield start, match.start()
            start, is_encoded = match.end(), False
        elif not is_encoded:
            is_encoded = bool(
                is_declared
                or _TELLING_ESCAPE.search(line)
                or (continues and _is_telling_break(line, text[match.end()]))
            )
    if is_encoded:
        yield start, len(text)
