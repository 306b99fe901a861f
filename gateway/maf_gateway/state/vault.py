"""The values behind a task's placeholders, encrypted, for as long as the task lives.

What one call brings is sealed as one parcel, since every call pays for keeping and few read.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

import msgspec

from maf_gateway import bodies
from maf_gateway.call import Task
from maf_gateway.keys import Keyring
from maf_gateway.stores.fast import FastState

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(dict[str, str]).decode


def type_of(placeholder: str) -> str:
    return placeholder[1:].rpartition("_")[0].lower()


class Vault:
    def __init__(self, fast: FastState, keyring: Keyring) -> None:
        self._fast = fast
        self._keyring = keyring

    async def keep(self, task: Task, values: Mapping[str, str], seconds: float) -> None:
        key = task.state("vault")
        # Named for its placeholders, so that reading one result again takes no more room.
        name = hashlib.blake2s("".join(values).encode(), digest_size=12).hexdigest()
        await self._fast.put(key, {name: self._keyring.seal(_pack(values), key)}, seconds)

    async def values(self, task: Task) -> dict[str, str]:
        key = task.state("vault")
        parcels = (await self._fast.get(key)).values()
        return await bodies.work_on(sum(map(len, parcels)), self._open, key, parcels)

    async def empty(self, task: Task) -> None:
        await self._fast.drop(task.state("vault"))

    def _open(self, key: str, parcels: Iterable[bytes]) -> dict[str, str]:
        values: dict[str, str] = {}
        for parcel in parcels:
            values |= _unpack(self._keyring.unseal(parcel, key))
        return values
