"""The `erase` action: a plan, or the erasure itself between its intent and its record.

Each step changes only what still holds the value, so after a crash it is simply run again.
"""

from __future__ import annotations

import asyncio
from contextlib import closing
from typing import Annotated

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.admin.erasure.entries import EntryEraser
from maf_gateway.admin.erasure.fast_state import FastStateEraser
from maf_gateway.admin.erasure.matching import Matcher
from maf_gateway.admin.erasure.records import RecordEraser
from maf_gateway.admin.erasure.report import CallIds, Report
from maf_gateway.audit.record import Erasure, term
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import Role
from maf_pii import OPTIONAL_TYPES, TYPES

_LATEST = "latest-erasure"
_LONGEST_VALUE = 1000


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    value: str | int
    confirm: bool = False
    reason: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


class ErasureService:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._latest: bytes | None = None

    async def erase(self, call: Call) -> Outcome:
        return await self._env.handler.handle(call, self._erase)

    async def forget_erased(self) -> None:
        """After any replica's erasure, this one drops its copies of what tasks have gathered."""
        if (latest := await self._env.ledger.get(_LATEST)) != self._latest:
            self._latest = latest
            self._env.vault.forget_copies()
            self._env.trusted_values.forget_copies()

    async def _erase(self, call: Call) -> bytes:
        env, record = self._env, call.record
        record.action = "erase"
        env.handler.identify_operator(call, Role.ADMIN)
        asked = await call.body_as(_Request)
        if not asked.confirm:
            record.action = "plan_erasure"
        matcher = Matcher(_value_in(asked), env.stores.fingerprints)
        if asked.reason:
            await env.inspector.mask_note(call, asked.reason, {}, 1)
            if matcher.is_among(record.in_arguments) or matcher.is_in(asked.reason):
                record.arguments, record.in_arguments = msgspec.UNSET, None
                raise Refusal(Code.ERR721, "The reason goes to the audit, so leave the value out.")
        erasure = await self._announce(call) if asked.confirm else None
        # If this fails halfway, its record says how far it got.
        report = record.result = Report("partial" if erasure else "planned", call.id)
        stores, types = env.stores, {*call.policy.pii_types, *TYPES, *OPTIONAL_TYPES}
        with closing(CallIds()) as calls:
            await RecordEraser(
                stores, env.users, call.policy, matcher, report, calls, erasure
            ).run()
            await EntryEraser(stores, matcher, report, calls, not erasure).run()
        await FastStateEraser(stores, matcher, report, types, not erasure).run()
        if erasure:
            await env.ledger.commit(None, [Change.put(_LATEST, call.id.encode())])
            await self.forget_erased()
            report.compacted = await self._compact()
            report.status = "partial" if report.unverified else "complete"
        return jsondata.encode(report)

    async def _announce(self, call: Call) -> Erasure:
        """The intent is durable before anything is erased, and each erased record names it."""
        ledger, record = self._env.ledger, call.record
        await ledger.commit(replace(record, kind="intent", decision="allow").stored())
        ((_, link),) = await ledger.backend.search([term("call_id", call.id)], None, 1)
        return Erasure(call.id, record.time, record.operator, link.chain, link.seq)

    async def _compact(self) -> bool:
        """What has expired was not searched, and so is deleted now."""
        is_compacted = True
        for store in (self._env.fast, self._env.ledger.backend):
            while await store.sweep():  # noqa: ASYNC110
                await asyncio.sleep(0)
            is_compacted &= await store.compact()
        return is_compacted


def _value_in(asked: _Request) -> str:
    value = str(asked.value).strip()
    if len(value) > _LONGEST_VALUE or sum(map(str.isalnum, value)) < 2:
        detail = f"A value has at least 2 letters or digits, and up to {_LONGEST_VALUE} characters."
        raise Refusal(Code.ERR721, detail)
    return value
