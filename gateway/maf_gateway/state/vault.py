"""The values behind a task's placeholders, encrypted, for as long as the task lives.

What one call brings is sealed as one entry, since every call pays for keeping and few read.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

import msgspec

from maf_gateway import bodies
from maf_gateway.principal import Task
from maf_gateway.stores import Stores

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(dict[str, str]).decode


def type_of(placeholder: str) -> str:
    return placeholder[1:].rpartition("_")[0].lower()


class Vault:
    def __init__(self, stores: Stores) -> None:
        self._fast, self._keyring = stores.fast, stores.keyring

    async def keep(self, task: Task, values: Mapping[str, str], seconds: float) -> None:
        key = task.state("vault")
        # Named for its placeholders, so that reading one result again takes no more room.
        name = hashlib.blake2s("".join(values).encode(), digest_size=12).hexdigest()
        await self._fast.put(key, {name: self._keyring.seal(_pack(values), key)}, seconds)

    async def values(self, task: Task) -> dict[str, str]:
        key = task.state("vault")
        entries = (await self._fast.get(key)).values()
        return await bodies.work_on(sum(map(len, entries)), self._open, key, entries)

    async def empty(self, task: Task) -> None:
        await self._fast.drop(task.state("vault"))

    def _open(self, key: str, entries: Iterable[bytes]) -> dict[str, str]:
        values: dict[str, str] = {}
        for entry in entries:
            values |= _unpack(self._keyring.unseal(entry, key))
        return values
