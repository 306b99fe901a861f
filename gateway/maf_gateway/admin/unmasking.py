"""Gives an application the real values in an answer that it is about to show its user."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.bodies import Body
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.placeholder_text import placeholders_in, with_values
from maf_gateway.principal import Task, owner_of
from maf_gateway.state.vault import type_of
from maf_gateway.tokens import Role, UserClaims
from maf_pii import canonical
from maf_pii.restore.search import strings_in


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    value: Json
    user: str | None = None


@dataclass(frozen=True)
class UnmaskService:
    env: Environment

    async def unmask(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._unmask)

    async def _unmask(self, call: Call) -> bytes:
        record, env = call.record, self.env
        record.action = "unmask"
        env.handler.identify_operator(call, Role.ORCHESTRATOR)
        shared = env.tasks.named(call.task_id or "", None)
        call.act_as(call.principal._replace(task=shared))
        asked, size = await call.body_as(_Request), (await call.body()).size
        value, body = asked.value, Body({"value": asked.value}, size)
        if asked.user is not None:
            user = env.users.named(call.policy, UserClaims(asked.user, {}))
            call.act_as(call.principal._replace(user=user))
        await env.tasks.require_never_closed(shared)
        sought = await bodies.work_on(body.size, _placeholders_in, value)
        values = await self._values(call, shared, sought)
        call.pii.traces_task = True
        await env.inspector.scan_request(call, body, None, {}, ner=True)
        most = call.policy.limits.max_result_bytes
        unmasked = await bodies.work_on(body.size, _Substitution(values, most).encoded, value)
        listed = list(values.items())[: call.policy.audit.max_findings]
        record.in_result = [self._finding(*pair) for pair in listed] or None
        record.lineage_partial |= len(listed) < len(values)
        record.delivered = "clear"
        return unmasked

    async def _values(self, call: Call, shared: Task, sought: list[str]) -> dict[str, str]:
        """A placeholder belongs to one task, so those of agents' own tasks cannot be confused."""
        user, values = call.user, {}
        if sought and (user is None or await self.env.users.has_task(user.id, shared)):
            values = await self._in_vault(shared, sought)
        if sought and not values:
            owners = {n: owner_of(n, user.key if user else None) for n in call.policy.agents}
            own = {n: self.env.tasks.named(call.task_id or "", by) for n, by in owners.items()}
            vaults = await asyncio.gather(*(self._in_vault(task, sought) for task in own.values()))
            for (agent, task), found in zip(own.items(), vaults, strict=True):
                if found:
                    call.act_as(call.principal.on_behalf_of(agent, user)._replace(task=task))
                    values |= found
        return values

    async def _in_vault(self, task: Task, sought: list[str]) -> dict[str, str]:
        kept = (await self.env.vault.values(task, fresh=True)).values
        return {name: kept[name] for name in sought if name in kept} if kept else {}

    def _finding(self, placeholder: str, text: str) -> PiiFinding:
        kind, keyed = type_of(placeholder), self.env.stores.fingerprints
        return PiiFinding(value_fingerprint(keyed, kind, canonical(kind, text)), kind, "value")


def _placeholders_in(value: Json) -> list[str]:
    found = (name for _, text in strings_in(value) for name in placeholders_in(text))
    return list(dict.fromkeys(found))


class _Substitution:
    def __init__(self, values: Mapping[str, str], max_growth: int) -> None:
        self._values, self._room = values, max_growth

    def encoded(self, value: Json) -> bytes:
        return jsondata.encode({"value": self._apply(value)})

    def _apply(self, value: Json) -> Json:
        if isinstance(value, str):
            return with_values(value, self._real)
        if isinstance(value, list):
            return list(map(self._apply, value))
        if not isinstance(value, dict):
            return value
        members: dict[str, Json] = {}
        for key, member in value.items():
            # A key keeps its placeholder rather than displace another member.
            name = self._apply(key)
            members[key if name in value or name in members else name] = self._apply(member)
        return members

    def _real(self, placeholder: str) -> str | None:
        real = self._values.get(placeholder)
        self._room -= len(real or "")
        if self._room < 0:
            raise Refusal(Code.ERR723, "With its real values, the value is too large.")
        return real
