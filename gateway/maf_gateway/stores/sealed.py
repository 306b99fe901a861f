"""Ledger entries of one shape, encrypted for their key."""

from __future__ import annotations

from typing import Generic, TypeVar

import msgspec

from maf_gateway.keys import Keyring
from maf_gateway.stores.ledger import Change, Ledger

_T = TypeVar("_T")


class Sealed(Generic[_T]):
    def __init__(self, ledger: Ledger, keyring: Keyring, shape: type[_T]) -> None:
        self._ledger = ledger
        self._keyring = keyring
        self._decode = msgspec.msgpack.Decoder(shape).decode

    def seal(self, key: str, value: _T) -> bytes:
        return self._keyring.seal(msgspec.msgpack.encode(value), key)

    def open(self, key: str, sealed: bytes | None) -> _T | None:
        return None if sealed is None else self._decode(self._keyring.unseal(sealed, key))

    def put(self, key: str, value: _T, expires_at: float) -> Change:
        return Change.put(key, self.seal(key, value), expires_at)

    async def get(self, key: str) -> _T | None:
        return self.open(key, await self._ledger.get(key))
