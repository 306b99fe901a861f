"""What each trusted source has said in a task, as lineage's fingerprints.

They live in fast state. If it is lost, nothing is vouched for, and calls are held or denied.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from maf_gateway import bodies, jsondata
from maf_gateway.audit.origins import Origin, Sought, find_origins, unseen
from maf_gateway.audit.record import value_fingerprint
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import REQUEST, Whole
from maf_gateway.policy.model import Policy
from maf_gateway.principal import Task
from maf_gateway.state.task_log import TaskLog
from maf_gateway.state.trust.values import UnlistedValue, named_in, unlisted_values, vouched_by
from maf_gateway.stores import Stores
from maf_pii import canonical

MAX_ORIGINS = 20

_KEY = "vouchers"
_BYTES_OF_WORK_A_VALUE = 64
# Taking text apart into phrases costs many times what scanning it does.
_PHRASE_WORK = 16
_LONGEST_PERSONAL_VALUE = 512


class _Said:
    def __init__(self) -> None:
        self.by_source: dict[str, set[str]] = {}

    def take_in(self, entries: Sequence[tuple[str, bytes]]) -> None:
        for name, packed in entries:
            source = name.rpartition("/")[0]
            self.by_source.setdefault(source, set()).update(packed.decode().split())


def entry(source: str, fingerprints: Iterable[str]) -> tuple[str, bytes]:
    """Named for its content, so that reading one result again takes no more room."""
    packed = " ".join(sorted(fingerprints)).encode()
    return f"{source}/{hashlib.blake2s(packed, digest_size=12).hexdigest()}", packed


class TrustedValues:
    def __init__(self, stores: Stores) -> None:
        self._stores, self._log = stores, TaskLog(stores.fast, lambda _: _Said())

    async def note_request(self, policy: Policy, task: Task, request: Json) -> None:
        if policy.trusts_requests:
            size = len(jsondata.encode(request)) * _PHRASE_WORK
            named = await bodies.work_on(size, named_in, request, policy.scanner)
            await self._keep(policy, task, REQUEST, named)

    async def note_result(self, call: Call, task: Task) -> None:
        result, size = call.result
        size += (await call.body()).size * _PHRASE_WORK
        values = await bodies.work_on(size, vouched_by, call.tool, call.arguments, result)
        await self._keep(call.policy, task, call.name, values)

    async def untrusted(self, call: Call) -> list[UnlistedValue]:
        """The values of trusted arguments that neither the policy nor a source has given."""
        size = (await call.body()).size
        values = await bodies.work_on(size, unlisted_values, call.tool, call.arguments)
        if not (call.task and values):
            return values
        said = (await self._log.index(call.task.state(_KEY), fresh=True)).by_source
        size = len(values) * _BYTES_OF_WORK_A_VALUE
        return await bodies.work_on(size, self._not_among, said, values)

    async def origins(self, call: Call, values: Sequence[tuple[str, Whole]]) -> list[Origin]:
        """Where the task first met each value. Past MAX_ORIGINS, one entry counts the rest."""
        shown, task = values[:MAX_ORIGINS], call.task
        if not (shown and task):
            found = [unseen(at) for at, _ in shown]
        else:
            sought = [Sought(at, value.text, self._spellings(call, value)) for at, value in shown]
            owner = None if task.shared else call.agent.name
            backend, user = self._stores.ledger.backend, call.record.user
            found = await find_origins(backend, task.label, owner, user, sought)
        if more := len(values) - len(shown):
            found.append(Origin(f"{more} more", "not looked up"))
        return found

    def forget_copies(self) -> None:
        self._log.forget_copies()

    async def empty(self, task: Task) -> None:
        await self._log.drop(task.state(_KEY))

    async def _keep(self, policy: Policy, task: Task, source: str, said: Collection[Whole]) -> None:
        if said:
            size, fingerprints = len(said) * _BYTES_OF_WORK_A_VALUE, map(self._fingerprint, said)
            name, packed = await bodies.work_on(size, entry, source, fingerprints)
            await self._log.add(task.state(_KEY), name, packed, policy.task.ttl_s)

    def _fingerprint(self, value: Whole) -> str:
        return value_fingerprint(self._stores.fingerprints, *value)

    def _spellings(self, call: Call, value: Whole) -> set[str]:
        types = call.policy.pii_types if len(value.text) <= _LONGEST_PERSONAL_VALUE else ()
        return {self._fingerprint(Whole(t, canonical(t, value.text))) for t in types}

    def _not_among(
        self, said: Mapping[str, set[str]], values: Sequence[UnlistedValue]
    ) -> list[UnlistedValue]:
        return [
            found
            for found in values
            if not any(
                self._fingerprint(found.value) in said.get(source, ())
                for source in found.argument.sources
            )
        ]
