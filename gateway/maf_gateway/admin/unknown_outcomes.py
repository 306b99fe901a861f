"""Calls whose outcome is unknown: announcing those that a crash left, and resolving them."""

from __future__ import annotations

import logging
import re
from functools import partial
from typing import Any

from maf_gateway import jsondata
from maf_gateway.admin.approvals import Note
from maf_gateway.audit import activity, history
from maf_gateway.audit.record import own_action
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.logs import log
from maf_gateway.policy.model import Policy
from maf_gateway.state.claims import OpenCall, OpenCalls
from maf_gateway.tokens import Role
from maf_gateway.webhooks import outbox

_CALL_ID = re.compile(r"[0-9a-f]{24}")
_OUTCOMES = {"happened": history.HAPPENED, "did_not_happen": history.DID_NOT_HAPPEN}


class _Resolution(Note, kw_only=True):
    outcome: str


class UnknownOutcomes:
    def __init__(self, env: Environment) -> None:
        self.env, self.open_calls = env, OpenCalls(env.ledger, env.stores.keyring)

    async def page(self, after: str, limit: int) -> list[dict[str, Any]]:
        calls = []
        async for call in self.open_calls.unknown(after):
            shown = {"call_id": call.call_id, "time": call.time, **_subject(call)}
            readable = await self.open_calls.is_readable(call)
            calls.append(shown if readable else shown | {"unreadable": True})
            if len(calls) == limit:
                break
        return calls

    async def oldest_first(self) -> list[OpenCall]:
        return sorted(
            [call async for call in self.open_calls.unknown()], key=lambda c: (c.time, c.call_id)
        )

    async def announce(self, policy: Policy) -> None:
        async for call in self.open_calls.unknown():
            if call.announced or not (marking := await self.open_calls.announcing(call)):
                continue
            subject, code = _subject(call), Code.ERR734.name
            record = own_action(
                policy.version, "give_up", concerns=call.call_id, code=code, alert=True, **subject
            )
            record.task_shared, record.user_key = call.task_shared, call.user_key
            events = outbox.announcing(policy, "outcome.unknown", call_id=call.call_id, **subject)
            if await self.env.ledger.commit(record.stored(), [marking, *events]):
                log(logging.WARNING, "alert", code=code, call_id=call.call_id, **subject)
                self.env.metrics.alerts.labels(code).inc()

    async def resolve(self, call: Call, call_id: str) -> Outcome:
        return await self.env.handler.handle(call, partial(self._resolve, call_id))

    async def _resolve(self, call_id: str, call: Call) -> bytes:
        record = call.record
        record.action = "resolve"
        self.env.handler.identify_operator(call, Role.ADMIN)
        resolution = await call.body_as(_Resolution)
        outcome = "_".join(resolution.outcome.lower().replace("-", " ").split())
        if outcome not in _OUTCOMES:
            raise Refusal(Code.ERR721, "'outcome' is 'happened' or 'did_not_happen'.")
        first = await self._find(call_id)
        record.agent, record.tool, record.concerns = first.agent, first.tool, first.call_id
        record.task, record.task_shared = first.task, first.task_shared
        record.user, record.user_key = first.user, first.user_key
        if sent := await activity.of_call(self.env.ledger.backend, first.call_id):
            record.approval_id = sent.approval_id
        if resolution.reason:
            await self.env.inspector.mask_note(call, resolution.reason, {}, level=1)
        record.reason = _OUTCOMES[outcome]
        changes = await self.open_calls.resolving(first, happened=outcome == "happened")
        if not (changes and await self.env.handler.commit_action(call, changes)):
            raise Refusal(Code.ERR773, "This call is still running, or its outcome is known.")
        return jsondata.encode({"call_id": first.call_id, "outcome": outcome})

    async def _find(self, call_id: str) -> OpenCall:
        """The id of a retry that got ERR734 resolves to the original call."""
        # A call that was carried over into a restored ledger has no audit record there.
        if _CALL_ID.fullmatch(call_id) and (listed := await self.open_calls.get(call_id)):
            return listed
        if (event := await history.of_call(self.env.ledger.backend, call_id)) is None:
            raise Refusal(Code.ERR772, "There is no such call.")
        found = await self.open_calls.get(event.call_id)
        if not found and event.code == Code.ERR734.name and event.concerns:
            found = await self.open_calls.get(event.concerns)
        if found is None:
            raise Refusal(Code.ERR773, "This call's outcome is known.")
        return found


def _subject(call: OpenCall) -> dict[str, str | None]:
    user = {"user": call.user} if call.user else {}
    return {"agent": call.agent, "task": call.task, "tool": call.tool, **user}
