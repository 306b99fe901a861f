"""What each trusted source has said in a task, as lineage's fingerprints.

They live in fast state. If it is lost, nothing is vouched for, and calls are held or denied.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from maf_gateway import bodies, jsondata
from maf_gateway.audit.origins import Origin, Sought, find_origins, unseen
from maf_gateway.audit.record import value_fingerprint
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.trust import REQUEST, TrustedField, approvals_source
from maf_gateway.policy.model import Policy
from maf_gateway.principal import Task
from maf_gateway.state.task_log import TaskLog
from maf_gateway.state.trust.values import UnlistedValue, named_in, unlisted_values, vouched_by
from maf_gateway.stores import Stores
from maf_gateway.values.spellings import Whole, given_as, sought_as, whole
from maf_pii import canonical

MAX_ORIGINS = 20

_KEY = "vouchers"
_BYTES_OF_WORK_A_VALUE = 64
# Taking text apart into phrases costs many times what scanning it does.
_PHRASE_WORK = 16
_THREAD_WORK = 2**20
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
        if REQUEST in policy.trusted_sources:
            size = len(jsondata.encode(request)) * _PHRASE_WORK
            named = await bodies.work_on(size, named_in, request, policy.scanner)
            await self._keep(policy, task, REQUEST, named)

    async def note_result(self, call: Call, task: Task) -> None:
        await self._keep(call.policy, task, call.name, await self._vouched(call, is_lookup=False))

    async def note_approved(self, call: Call, task: Task, values: Iterable[Json]) -> None:
        approved = {one for value in values for one in given_as(value)}
        await self._keep(call.policy, task, approvals_source(call.name), approved)

    async def untrusted(self, call: Call) -> list[UnlistedValue]:
        """The values of trusted arguments that neither the policy nor a source has given."""
        tool, size = call.tool, (await call.body()).size
        size *= _PHRASE_WORK if any(argument.only for argument in tool.trusted_arguments) else 1
        values = await bodies.work_on(
            size, unlisted_values, tool, call.arguments, call.policy.scanner
        )
        if not (call.task and values):
            return values
        said = await self._said_in(call.task)
        size = len(values) * _BYTES_OF_WORK_A_VALUE
        return await bodies.work_on(size, self._not_among, said, values)

    async def confirms(self, lookup: Call, found: UnlistedValue) -> bool:
        """Whether the result of the gateway's own lookup vouches for the value."""
        assert found.argument.lookup
        if (when := found.argument.lookup.when) is None:
            return not (await self._vouched(lookup, is_lookup=True)).isdisjoint(found.spellings)
        scope = {"value": found.given, "result": lookup.result.value}
        budget = Budget(lookup.policy.limits.max_expression_cost)
        return await bodies.work_on(_THREAD_WORK, _evaluated, when, scope, budget) is True

    async def origins(self, call: Call, values: Sequence[tuple[str, Json]]) -> list[Origin]:
        """Where the task first met each value. Past MAX_ORIGINS, one entry counts the rest."""
        shown, task = values[:MAX_ORIGINS], call.task
        if not (shown and task):
            found = [unseen(at) for at, _ in shown]
        else:
            wholes = [(at, whole(value)) for at, value in shown]
            sought = [Sought(at, value.text, self._spellings(call, value)) for at, value in wholes]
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

    async def _said_in(self, task: Task) -> Mapping[str, set[str]]:
        return (await self._log.index(task.state(_KEY), fresh=True)).by_source

    async def _vouched(self, call: Call, *, is_lookup: bool) -> set[Whole]:
        fields, requested = call.tool.trusted_fields, set[str]()
        if call.task and any(field.named_in_request for field in fields):
            requested = (await self._said_in(call.task)).get(REQUEST, requested)
        applies = conditions(call, lambda value: self._fingerprint(value) in requested)
        result, size = call.result
        size *= _PHRASE_WORK if any(field.only for field in fields) else 1
        size += (await call.body()).size * _PHRASE_WORK
        # The size of the values does not tell what a condition costs.
        size += _THREAD_WORK * any(field.when or field.named_in_request for field in fields)
        work = partial(vouched_by, is_lookup=is_lookup)
        given = (call.tool, call.arguments, result, call.policy.scanner, applies)
        return await bodies.work_on(size, work, *given)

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
                fingerprint in said.get(source, ())
                for fingerprint in map(self._fingerprint, found.spellings)
                for source in found.argument.sources
            )
        ]


def conditions(
    call: Call, is_requested: Callable[[Whole], bool]
) -> Callable[[TrustedField, Json], bool]:
    """A condition that fails, or that costs too much, trusts nothing."""
    budget = Budget(call.policy.limits.max_expression_cost)
    facts = {"args": call.arguments} | ({"user": call.user.facts} if call.user else {})

    def applies(field: TrustedField, item: Json) -> bool:
        scope = facts | {"item": item}
        if field.when and _evaluated(field.when, scope, budget) is not True:
            return False
        if field.named_in_request is None:
            return True
        name = _evaluated(field.named_in_request, scope, budget)
        is_name = isinstance(name, str | int) and not isinstance(name, bool)
        return is_name and any(map(is_requested, sought_as(name, is_id=True)))

    return applies


def _evaluated(expression: Expression, scope: Mapping[str, Json], budget: Budget) -> object:
    try:
        return expression.evaluate(scope, budget)
    except (CostExceeded, EvaluationError):
        return None
