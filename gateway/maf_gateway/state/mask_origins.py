"""Which upstreams' results each placeholder or other mask has been in."""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from maf_gateway import bodies
from maf_gateway.call import Call
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.principal import Task
from maf_gateway.state.task_log import TaskLog
from maf_gateway.stores import Stores

# An entry is this byte, the upstream, a NUL, and a CRC-32 for each mask. A collision can only make
# a mask seem to have one more origin.
_FORMAT = b"\x01"
_FULL = "full"


class _Origins:
    def __init__(self, keyring: Keyring, key: str) -> None:
        self._keyring, self._key = keyring, key
        self._sums: dict[str, bytes] = {}
        self.is_complete = True

    @property
    def size(self) -> int:
        return sum(map(len, self._sums.values()))

    def take_in(self, entries: Sequence[tuple[str, bytes]]) -> None:
        added: dict[str, list[bytes]] = {}
        for _, sealed in entries:
            entry = b""
            with suppress(Unreadable):
                entry = self._keyring.unseal(sealed, self._key)
            if entry[:1] == _FORMAT:
                upstream, _, sums = entry[1:].partition(b"\0")
                added.setdefault(upstream.decode(), []).append(sums)
            else:
                self.is_complete = False
        self._sums = self._sums | {
            name: b"".join([self._sums.get(name, b""), *parts]) for name, parts in added.items()
        }

    def of(self, masks: Collection[str]) -> dict[str, set[str]]:
        sought = {_sum(mask): mask for mask in masks}
        found: dict[str, set[str]] = {}
        for upstream, sums in self._sums.items():
            for (checksum,) in struct.iter_unpack("<I", sums):
                if checksum in sought:
                    found.setdefault(sought[checksum], set()).add(upstream)
        return found


class MaskOrigins:
    def __init__(self, stores: Stores) -> None:
        self._keyring = stores.keyring
        self._log = TaskLog(stores.fast, partial(_Origins, stores.keyring))

    async def note(self, call: Call, masks: Collection[str]) -> None:
        entry = await bodies.work_on(len(masks) * 16, _entry, call.tool.upstream, masks)
        key, seconds = _key(call), call.policy.task.ttl_s
        name = hashlib.blake2s(entry, digest_size=12).hexdigest()
        if not await self._log.add(key, name, self._keyring.seal(entry, key), seconds):
            await self._log.add(key, _FULL, b"", seconds)

    async def of(self, call: Call, masks: Collection[str]) -> dict[str, set[str]]:
        """Once the log has lost an entry, any mask in it may have come from this upstream too."""
        origins = await self._log.index(_key(call), fresh=True)
        found = await bodies.work_on(origins.size + len(masks) * 16, origins.of, masks)
        also = set() if origins.is_complete else {call.tool.upstream}
        return {mask: upstreams | also for mask, upstreams in found.items()}

    async def empty(self, task: Task) -> None:
        await self._log.drop(task.state("mask-origins"))


def _key(call: Call) -> str:
    if call.task:
        return call.task.state("mask-origins")
    return f"{{agent:{call.placeholder_scope}}}:mask-origins"


def _sum(mask: str) -> int:
    return zlib.crc32(mask.encode(errors="replace"))


def _entry(upstream: str, masks: Collection[str]) -> bytes:
    sums = struct.pack(f"<{len(masks)}I", *sorted(map(_sum, masks)))
    return b"%s%s\0%s" % (_FORMAT, upstream.encode(), sums)
