"""Values that a tool gave in a link or a header, for its caller to send back."""

from __future__ import annotations

import msgspec

from maf_gateway import forms
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.stores import Stores

_FORMAT = b"\x01"
_FIELD = "value"


class IssuedValue(msgspec.Struct, frozen=True):
    value: bytes
    """JSON, as the tool gave it."""
    masked: dict[str, str]
    """The text behind each placeholder that the caller saw in it."""

    def __repr__(self) -> str:
        return "IssuedValue()"


def opened(keyring: Keyring, key: str, sealed: bytes) -> IssuedValue | None:
    entry = keyring.unseal(sealed, key)
    return msgspec.msgpack.decode(entry[1:], type=IssuedValue) if entry[:1] == _FORMAT else None


class IssuedValues:
    def __init__(self, stores: Stores) -> None:
        self._fast, self._keyring = stores.fast, stores.keyring
        self._fingerprints = stores.fingerprints

    async def keep(self, call: Call, place: tuple[str, str], shown: Json, one: IssuedValue) -> None:
        """`place` says where the value may be sent, and `shown` how the caller saw it."""
        key = self._key(call, place, shown)
        sealed = self._keyring.seal(_FORMAT + msgspec.msgpack.encode(one), key)
        await self._fast.put(key, {_FIELD: sealed}, call.policy.task.ttl_s)

    async def find(self, call: Call, place: tuple[str, str], shown: Json) -> IssuedValue | None:
        key = self._key(call, place, shown)
        try:
            return opened(self._keyring, key, (await self._fast.get(key, [_FIELD]))[_FIELD])
        except (KeyError, Unreadable):
            return None

    def _key(self, call: Call, place: tuple[str, str], shown: Json) -> str:
        owner = f"task/{call.task.key}" if call.task else f"agent/{call.owner}"
        data = forms.as_text(shown).encode(errors="replace")
        return f"{{issued:{self._fingerprints.of('issued', owner, *place, data=data)}}}"
