"""Finds the tokens that were obtained for end users, which are too many for one pattern."""

from __future__ import annotations

import re
import string
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from maf_gateway.upstreams.echoes.spellings import LONG, Spelling, spellings_of

TOKENS_KEPT = 16384

_TAIL = 16
_IN_WORD = (string.ascii_letters + string.digits + "-_").encode()
_SHAPE = bytes(ord("w" if byte in _IN_WORD else " ") for byte in range(256))
_LONG_WORD = b"w" * _TAIL
_PIECE = re.compile(r"[A-Za-z0-9]{8}")
_PIECES_A_FORM = 4


class UserTokens:
    """Each is filed under the end of its last long word, which in a JWT is the signature."""

    def __init__(self) -> None:
        self._by_tail: OrderedDict[bytes, tuple[str, ...]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._by_tail)

    def note(self, token: str) -> bool:
        """False if it has no word that is long enough."""
        if not (tails := list(_tails(token.encode()))):
            return False
        if token not in (filed := self._by_tail.get(tail := tails[-1], ())):
            self._by_tail[tail] = (*filed[-_TAIL:], token)
        self._by_tail.move_to_end(tail)
        if len(self._by_tail) > TOKENS_KEPT:
            self._by_tail.popitem(last=False)
        return True

    def suspected_in(self, data: bytes) -> set[str]:
        return {token for tail in _tails(data) for token in self._by_tail.get(tail, ())}


class _Verbatim(Spelling):
    """The usual echo of a token, for which no pattern need be compiled."""

    def __init__(self, token: str) -> None:
        self._form, self.is_long = token, True

    @cached_property
    def exact(self) -> Any:
        return self

    def search(self, data: bytes) -> bool:
        return self._form.encode() in data

    def subn(self, replacement: str, text: str) -> tuple[str, int]:
        return text.replace(self._form, replacement), text.count(self._form)


def spellings_in(data: bytes, token: str) -> Iterator[Spelling]:
    """Patterns cost a millisecond and much memory for each token, so they are the last resort."""
    if len(token) >= LONG and (encoded := token.encode()) in data:
        yield _Verbatim(token)
        data = data.replace(encoded, b" ")
    if any(piece in data for piece in _pieces(token)):
        yield from (one for one in spellings_of(token) if one.suspected.search(data))


@lru_cache(maxsize=512)
def forms_of(token: str) -> list[str]:
    return [form for one in spellings_of(token) if one.is_long for form in one.unescaped()]


@lru_cache(maxsize=4096)
def _pieces(token: str) -> frozenset[bytes]:
    """No escape changes these, and wrapping breaks only some. The empty one is in any data."""
    found = [_PIECE.findall(form[-256:])[-_PIECES_A_FORM:] for form in forms_of(token)]
    if not found or any(len(pieces) < 2 for pieces in found):
        return frozenset([b""])
    return frozenset(piece.encode() for pieces in found for piece in pieces)


def _tails(data: bytes) -> Iterator[bytes]:
    shape, end = data.translate(_SHAPE) + b" ", 0
    while (start := shape.find(_LONG_WORD, end)) >= 0:
        end = shape.index(b" ", start)
        yield data[end - _TAIL : end]
