"""Removes the gateway's own credentials from what a tool sends back."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress

import re2

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.credentials import Credential

REDACTED = "<SECRET>"

# A shorter credential is matched as a whole word, or it would eat into ordinary text.
_LONG = 8
_NAMED_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


class EchoFilter:
    """Knows every tool's credentials, since one tool may read another's logs."""

    def __init__(self, credentials: Iterable[Credential]) -> None:
        self._credentials = list(credentials)
        self._compile()

    def clean(self, value: Json, used: Iterable[Credential]) -> tuple[Json, bytes]:
        """The value without credentials, and its JSON. Those `used` may have just rotated."""
        for credential in used:
            if not self._values.issuperset(credential.seen()):
                self._compile()
        encoded = jsondata.encode(value)
        if self._anywhere is None or not self._anywhere.search(encoded):
            return value, encoded
        value = self._redact(value)
        return value, jsondata.encode(value)

    def is_in(self, data: bytes) -> bool:
        return bool(self._anywhere and self._anywhere.search(data))

    def _compile(self) -> None:
        values = {value for credential in self._credentials for value in credential.seen()}
        forms = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        options = re2.Options()
        options.max_mem = 256 * 2**20
        options.log_errors = False
        self._anywhere = re2.compile("|".join(map(_spellings, forms)), options) if forms else None
        self._exact = re2.compile("|".join(map(_bounded, forms)), options) if forms else None
        self._values = values

    def _redact(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._redact(key): self._redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact(item) for item in value]
        if value is None or isinstance(value, bool) or self._exact is None:
            return value
        text, count = self._exact.subn(REDACTED, str(value))
        return text if count else value


def _forms(value: str) -> Iterator[str]:
    """The value, the secret parts of `Bearer x` or `user:password`, and their base64 and hex."""
    pieces = {value}
    scheme, _, rest = value.partition(" ")
    if rest and scheme.isalpha():
        pieces.add(rest)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            pieces.add(base64.b64decode(rest).decode().partition(":")[2])
    for piece in filter(None, pieces):
        yield piece
        if len(piece) >= _LONG:
            data = piece.encode()
            yield data.hex()
            # Base64 of a longer text holds the piece at one of three alignments.
            for shift, skip in enumerate((0, 2, 3)):
                for encode in (base64.b64encode, base64.urlsafe_b64encode):
                    end = (shift + len(data)) * 4 // 3
                    yield encode(bytes(shift) + data)[skip:end].decode()


def _spellings(form: str) -> str:
    """Matches each character as JSON, a URL or HTML may escape it."""
    return "".join(c if c.isascii() and c.isalnum() else _escapes(c) for c in form)


def _escapes(character: str) -> str:
    code = ord(character)
    options = [
        r"\\*" + re2.escape(character),
        rf"\\+u{code:04x}",
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if character == " ":
        options.append(r"\+")
    if name := _NAMED_ENTITIES.get(character):
        options.append(f"&{name};")
    return f"(?i:{'|'.join(options)})"


def _bounded(form: str) -> str:
    def edge(character: str) -> str:
        return r"\b" if len(form) < _LONG and character.isascii() and character.isalnum() else ""

    return edge(form[0]) + _spellings(form) + edge(form[-1])
