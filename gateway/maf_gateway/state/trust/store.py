"""What each trusted source has said in a task, as lineage's fingerprints.

They live in fast state. If it is lost, nothing is vouched for, and calls are held or denied.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from maf_gateway import bodies
from maf_gateway.audit.record import value_fingerprint
from maf_gateway.call import Task
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.compile.trust import Whole
from maf_gateway.state.trust.values import UnlistedValue
from maf_gateway.stores.fast import FastState

_BYTES_OF_WORK_A_VALUE = 64


class TrustedValues:
    def __init__(self, fast: FastState, fingerprints: Fingerprints) -> None:
        self._fast = fast
        self._fingerprints = fingerprints

    def fingerprint(self, value: Whole) -> str:
        return value_fingerprint(self._fingerprints, *value)

    async def keep(self, task: Task, source: str, values: Collection[Whole], ttl_s: float) -> None:
        if values:
            parcel = await bodies.work_on(len(values) * _BYTES_OF_WORK_A_VALUE, self._pack, values)
            # Named for its content, so that reading one result again takes no more room.
            name = f"{source}/{hashlib.blake2s(parcel, digest_size=12).hexdigest()}"
            await self._fast.put(task.state("vouchers"), {name: parcel}, ttl_s)

    async def unvouched(
        self, task: Task | None, doubts: Sequence[UnlistedValue]
    ) -> list[UnlistedValue]:
        parcels = await self._fast.get(task.state("vouchers")) if task else {}
        size = sum(map(len, parcels.values())) + len(doubts) * _BYTES_OF_WORK_A_VALUE
        return await bodies.work_on(size, self._unvouched, parcels, doubts)

    async def empty(self, task: Task) -> None:
        await self._fast.drop(task.state("vouchers"))

    def _pack(self, values: Iterable[Whole]) -> bytes:
        return " ".join(sorted(map(self.fingerprint, values))).encode()

    def _unvouched(
        self, parcels: Mapping[str, bytes], doubts: Sequence[UnlistedValue]
    ) -> list[UnlistedValue]:
        said: dict[str, set[str]] = {}
        for name, parcel in parcels.items():
            said.setdefault(name.rpartition("/")[0], set()).update(parcel.decode().split())
        return [
            doubt
            for doubt in doubts
            if not any(
                self.fingerprint(doubt.value) in said[source]
                for source in doubt.argument.sources & said.keys()
            )
        ]
