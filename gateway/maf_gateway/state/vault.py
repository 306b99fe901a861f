"""The values behind a task's placeholders, encrypted, for as long as the task lives.

The values that one call brings are sealed together, since every call pays for keeping them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.principal import Task
from maf_gateway.state.task_log import TaskLog
from maf_gateway.stores import Stores
from maf_pii import Known

_VALUES_AN_ENTRY = 1000

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(dict[str, str]).decode


def type_of(placeholder: str) -> str:
    return placeholder[1:].rpartition("_")[0].lower()


def entry(keyring: Keyring, key: str, values: Mapping[str, str]) -> tuple[str, bytes]:
    """Named for its placeholders, so that reading one result again takes no more room."""
    name = hashlib.blake2s("".join(values).encode(), digest_size=12).hexdigest()
    return name, keyring.seal(_pack(values), key)


def opened(keyring: Keyring, key: str, sealed: bytes) -> dict[str, str]:
    return _unpack(keyring.unseal(sealed, key))


class TaskValues:
    def __init__(self, keyring: Keyring, key: str) -> None:
        self._keyring, self._key = keyring, key
        self.values: dict[str, str] = {}
        self.index = Known(())

    def __bool__(self) -> bool:
        return bool(self.values)

    def take_in(self, entries: Sequence[tuple[str, bytes]]) -> None:
        for _, sealed in entries:
            # What was sealed with a secret that has since been dropped is lost, and no more.
            with suppress(Unreadable):
                values = opened(self._keyring, self._key, sealed)
                self.index.add((type_of(name), text) for name, text in values.items())
                self.values |= values


class Vault:
    def __init__(self, stores: Stores) -> None:
        self._keyring = stores.keyring
        self._log = TaskLog(stores.fast, partial(TaskValues, stores.keyring))

    async def keep(self, task: Task, values: Mapping[str, str], seconds: float) -> bool:
        """Returns False if the vault is full."""
        key, pairs = task.state("vault"), iter(values.items())
        while part := dict(islice(pairs, _VALUES_AN_ENTRY)):
            if not await self._log.add(key, *entry(self._keyring, key, part), seconds):
                return False
        return True

    async def values(self, task: Task, *, fresh: bool) -> TaskValues:
        return await self._log.index(task.state("vault"), fresh=fresh)

    def forget_copies(self) -> None:
        self._log.forget_copies()

    async def empty(self, task: Task) -> None:
        await self._log.drop(task.state("vault"))
