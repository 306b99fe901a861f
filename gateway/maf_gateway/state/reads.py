"""The latest masked read of each resource, encrypted, so that a write can restore its values."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import zstandard

from maf_gateway import bodies, forms, jsondata
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.policy.model import CLEARED_FOR_PII
from maf_gateway.principal import Task
from maf_gateway.stores import Stores
from maf_pii.restore.masked_texts import MaskedText

MAX_RESOURCES_A_TASK = 10_000

# An entry is this byte, and then a Zstandard frame that holds a `Read` as MessagePack.
_FORMAT = b"\x01"


class Read(msgspec.Struct, frozen=True):
    time: float
    scope: str
    """The scope of its placeholders."""
    other_arguments: dict[str, str]
    """Those that do not name the resource, as text."""
    original: bytes
    masked: bytes
    texts: list[MaskedText]
    has_echo: bool

    def __repr__(self) -> str:
        return f"Read({len(self.original)} bytes)"


class Reads:
    def __init__(self, stores: Stores) -> None:
        self._fast, self._keyring = stores.fast, stores.keyring
        self._fingerprints = stores.fingerprints

    def key(self, call: Call, tool: str, names: Sequence[str], values: Sequence[Json]) -> str:
        """Values are compared as text, since a URL makes no difference between 7 and "7"."""
        texts = [None if value is None else forms.as_text(value) for value in values]
        owner = f"task/{call.task.key}" if call.task else f"agent/{call.owner}"
        data = jsondata.encode([names, texts])
        return f"{{read:{self._fingerprints.of('read', owner, tool, data=data)}}}"

    async def keep(self, call: Call, key: str, read: Read) -> None:
        seconds = call.policy.task.ttl_s
        if task := call.task:
            listed = await self._fast.add(
                task.state("reads"), key, b"1", MAX_RESOURCES_A_TASK, seconds
            )
            if listed is None:
                return
        # A read with further arguments may be of a part, and must not displace the whole.
        field = _fields(call)[bool(read.other_arguments)]
        sealed = await bodies.work_on(len(read.original), self._sealed, read, key)
        await self._fast.put(key, {field: sealed}, seconds)

    async def find(self, call: Call, key: str) -> list[Read]:
        reads = []
        for sealed in (await self._fast.get(key, _fields(call))).values():
            with suppress(Unreadable):
                if (entry := self._keyring.unseal(sealed, key))[:1] == _FORMAT:
                    size = zstandard.frame_content_size(entry[1:])
                    reads.append(await bodies.work_on(size, _unpacked, entry[1:]))
        return reads

    async def empty(self, task: Task) -> None:
        index = task.state("reads")
        if keys := await self._fast.get(index):
            await asyncio.gather(*map(self._fast.drop, keys))
            await self._fast.drop(index)

    def _sealed(self, read: Read, key: str) -> bytes:
        frame = zstandard.compress(msgspec.msgpack.encode(read), 1)
        return self._keyring.seal(_FORMAT + frame, key)


def _fields(call: Call) -> tuple[str, str]:
    """Agents that share a task can see one resource masked in two ways."""
    view = "clear" if call.agent.level >= CLEARED_FOR_PII else "masked"
    return f"{view}/whole", f"{view}/part"


def opened(keyring: Keyring, key: str, sealed: bytes) -> Read | None:
    entry = keyring.unseal(sealed, key)
    return _unpacked(entry[1:]) if entry[:1] == _FORMAT else None


def _unpacked(frame: bytes) -> Read:
    return msgspec.msgpack.decode(zstandard.decompress(frame), type=Read)
