"""Shared fast state on Redis. The steps of all calls that are waiting go in one script run.

On Redis Cluster a script's keys must share a slot, so there is a run for each scope, in one
pipeline. A take that spans scopes is then not atomic: the part that succeeded is given back.
"""

from __future__ import annotations

import asyncio
import itertools
import math
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib import resources
from typing import Any

import msgspec

from maf_gateway.stores.batcher import Batcher
from maf_gateway.stores.fast import START, Cursor, Page, Quota, Taken
from maf_gateway.stores.redis_link import RedisLink, Script

FORMAT_VERSION = 1

_SCRIPT = Script(resources.files(__package__).joinpath("redis_steps.lua").read_bytes())
_ORDER = ":order"
_Step = tuple[str, str, Any]
"""A function of the script, the key that places it in a cluster, and what else it needs."""


class RedisFastState:
    def __init__(self, link: RedisLink, deployment: str) -> None:
        self._link = link
        self._prefix = f"maf:{deployment}:"
        self._steps = Batcher("Redis", self._send)
        replica = secrets.token_hex(4)
        self._tickets = (f"{replica}{number:x}" for number in itertools.count())

    async def take(self, quotas: Sequence[Quota]) -> Taken:
        ticket = next(self._tickets)
        parts = self._by_slot(quotas)
        if len(parts) == 1:
            found = await self._steps.submit(("take", quotas[0].key, (ticket, quotas)))
            refused = found[0] - 1 if found[0] else None
            return Taken(ticket, refused, found[1::2], [ms / 1000 for ms in found[2::2]])

        replies = await self._each("take", ticket, parts)
        state: dict[Quota, tuple[int, float]] = {}
        for part, found in zip(parts, replies, strict=True):
            state |= {q: (found[2 * at + 1], found[2 * at + 2] / 1000) for at, q in enumerate(part)}
        refused = next((at for at, q in enumerate(quotas) if state[q][0] >= q.limit), None)
        if refused is not None:
            taken = [part for part, found in zip(parts, replies, strict=True) if not found[0]]
            await self._each("give_back", ticket, taken)
        return Taken(ticket, refused, [state[q][0] for q in quotas], [state[q][1] for q in quotas])

    async def give_back(self, ticket: Any, quotas: Sequence[Quota]) -> None:
        await self._each("give_back", ticket, self._by_slot(quotas))

    async def put(self, key: str, fields: Mapping[str, bytes], seconds: float) -> None:
        await self._steps.submit(("put", key, (fields, seconds)), sum(map(len, fields.values())))

    async def get(self, key: str, fields: Sequence[str] | None = None) -> dict[str, bytes]:
        flat = await self._steps.submit(("get", key, None))
        found = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
        return found if fields is None else {name: found[name] for name in fields if name in found}

    async def add(self, key: str, name: str, value: bytes, most: int, seconds: float) -> int | None:
        step = ("add", key, ((name, value), most, _ms(seconds)))
        size: int = await self._steps.submit(step, len(value))
        return None if size < 0 else size

    async def added_after(self, key: str, cursor: Cursor, most: int) -> Page:
        step = ("added_after", key, ((cursor[1],), cursor[0], most))
        restarted, has_more, position, *flat = await self._steps.submit(step)
        entries = [
            (name.decode(), value) for name, value in zip(flat[::2], flat[1::2], strict=True)
        ]
        cursor = (position, entries[-1][0]) if entries else START if restarted else cursor
        return Page(entries, cursor, bool(has_more), bool(restarted))

    async def append(self, key: str, data: bytes, keep: int, seconds: float) -> bytes:
        return bytes(await self._steps.submit(("append", key, (data, keep, seconds))))

    async def drop(self, key: str) -> None:
        await self._steps.submit(("drop", key, None))

    async def keys(self, pattern: str) -> AsyncIterator[str]:
        async for key in self._link.scan(self._prefix + pattern):
            yield key.decode().removeprefix(self._prefix)

    async def replace(self, key: str, name: str, fields: Mapping[str, bytes]) -> None:
        step = ("replace", key, (name, *itertools.chain.from_iterable(fields.items())))
        await self._steps.submit(step, sum(map(len, fields.values())))

    async def compact(self) -> bool:
        return False  # Its snapshots and its append-only file are the operator's to rewrite.

    async def sweep(self) -> int:
        return 0  # Every key has an expiry, and Redis acts on it.

    async def close(self) -> None:
        await self._steps.drain()

    def _by_slot(self, quotas: Sequence[Quota]) -> Sequence[Sequence[Quota]]:
        if not self._link.is_cluster:
            return [quotas]
        parts = defaultdict(list)
        for quota in quotas:
            parts[_scope(quota.key)].append(quota)
        return list(parts.values())

    async def _each(self, name: str, ticket: str, parts: Sequence[Sequence[Quota]]) -> list[Any]:
        steps = [self._steps.submit((name, part[0].key, (ticket, part))) for part in parts]
        return list(await asyncio.gather(*steps))

    async def _send(self, steps: list[_Step]) -> list[Any]:
        if not self._link.is_cluster:
            return list((await self._link.run(_SCRIPT, [self._call(steps)]))[0])
        runs = defaultdict(list)
        for step in steps:
            runs[_scope(step[1])].append(step)
        replies = await self._link.run(_SCRIPT, [self._call(run) for run in runs.values()])
        results = {scope: iter(reply) for scope, reply in zip(runs, replies, strict=True)}
        return [next(results[_scope(key)]) for _, key, _ in steps]

    def _call(self, steps: list[_Step]) -> list[Any]:
        keys: dict[str, int] = {}
        values: list[str | bytes] = []
        # Calls to one tool bring the same quotas, so each is worked out once a batch.
        placed: dict[Quota, tuple[int, ...]] = {}

        def place(key: str) -> int:
            return keys.setdefault(key, len(keys) + 1)

        def place_quota(quota: Quota) -> tuple[int, ...]:
            placed[quota] = (
                place(quota.key),
                quota.kind,
                quota.limit,
                _ms(quota.seconds),
                quota.weight,
            )
            return placed[quota]

        plan: list[tuple[Any, ...]] = []
        for name, key, more in steps:
            if name == "drop":
                plan.append((name, place(key), place(key + _ORDER)))
            elif name in ("add", "added_after"):
                plan.append((name, place(key), place(key + _ORDER), len(values) + 2, *more[1:]))
                values += more[0]
            elif name == "replace":
                first = len(values) + 2
                values += more
                plan.append((name, place(key), place(key + _ORDER), first, len(values) + 1))
            elif more is None:
                plan.append((name, place(key)))
            elif name == "put":
                first = len(values) + 2
                values += itertools.chain.from_iterable(more[0].items())
                plan.append((name, place(key), _ms(more[1]), first, len(values) + 1))
            elif name == "append":
                values.append(more[0])
                plan.append((name, place(key), len(values) + 1, more[1], _ms(more[2])))
            else:
                plan.append((name, more[0], [placed.get(q) or place_quota(q) for q in more[1]]))
        prefixed = [self._prefix + key for key in keys]
        return [len(keys), *prefixed, msgspec.json.encode(plan), *values]


def _scope(key: str) -> str:
    return key[: key.index("}")]


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
