"""Erases a value from the ledger's entries, and keeps whatever stops a write from running twice."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.admin.erasure.matching import ERASED, Matcher
from maf_gateway.admin.erasure.report import CallIds, Report
from maf_gateway.claim import Claim
from maf_gateway.errors import Code, result_erased
from maf_gateway.keys import Unreadable
from maf_gateway.principal import User, owner_of, scope_of_day
from maf_gateway.state import journal
from maf_gateway.state.approvals import Approval, HeldArguments
from maf_gateway.state.approved_runs import HeldRequest, RunResult
from maf_gateway.state.claims.open_calls import OPEN, OpenCall
from maf_gateway.state.kill_switches import Switch
from maf_gateway.state.revocations import Revocation
from maf_gateway.state.stored_ids import Stored
from maf_gateway.state.vault import type_of
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.webhooks.outbox import Delivery

_T = TypeVar("_T")

_Edit = Callable[[str, bytes], bytes | None]
"""From an entry's key and value to its new value, or to None if it does not hold the value."""
_Planner = Callable[[str, bytes], Awaitable[list[Change]]]

# An entry may be as large as a result.
_PAGE = 16
_PADDING = re.compile(rb"\0+")
_NO_ARGUMENTS = b'{"erased":true}'


@dataclass
class EntryEraser:
    stores: Stores
    matcher: Matcher
    report: Report
    calls: CallIds
    is_plan: bool

    async def run(self) -> None:
        found = self.report.found
        found.approvals = await self._each("approval/", self._approval)
        found.stored_results = await self._edit_each("claim/", self._claim)
        found.rollback_data = await self._edit_each("undo/", self._journal)
        found.stored_responses = await self._edit_each("stored/", self._stored_response)
        found.workspaces = await self._edit_each("workspace/", self._workspace, page=2)
        found.notices = await self._edit_each(OPEN, self._open_call)
        found.notices += await self._edit_each("outbox/", self._event)
        found.notices += await self._edit_each("switch/", self._switch)
        found.notices += await self._edit_each("revocation/", self._revocation)

    async def _edit_each(self, prefix: str, edit: _Edit, page: int = _PAGE) -> int:
        async def planner(key: str, stored: bytes) -> list[Change]:
            if (new := await asyncio.to_thread(edit, key, stored)) is None:
                return []
            return [Change(key, stored, new, await self.stores.ledger.backend.expiry(key))]

        return await self._each(prefix, planner, page)

    async def _each(self, prefix: str, planner: _Planner, page: int = _PAGE) -> int:
        count, after = 0, ""
        while entries := await self.stores.ledger.backend.scan(prefix, after, page):
            for key, stored in entries.items():
                try:
                    count += await self._change(key, stored, planner)
                except Unreadable:
                    self.report.unreadable += 1
            after = next(reversed(entries))
        return count

    async def _change(self, key: str, stored: bytes | None, planner: _Planner) -> bool:
        """A compare-and-set, so that nothing that a call has changed meanwhile is put back."""
        while stored is not None and (changes := await planner(key, stored)):
            if self.is_plan or await self.stores.ledger.commit(None, changes):
                return True
            stored = await self.stores.ledger.get(key)
        return False

    def _sealed(self, shape: type[_T]) -> Sealed[_T]:
        return Sealed(self.stores.ledger, self.stores.keyring, shape)

    def _claim(self, key: str, stored: bytes) -> bytes | None:
        """The claim and its status stay, so a repeat is still a replay."""
        claims = self._sealed(Claim)
        claim = claims.open(key, stored)
        if not (claim and (answer := claim.answer)) or answer.resolved:
            return None
        if answer.body == b"null" and answer.head is None:
            return None
        if not (
            claim.call_id in self.calls
            or self.matcher.is_in_json(answer.body)
            or self.matcher.is_in(msgspec.to_builtins(answer.head))
        ):
            return None
        empty = Answer(answer.status, error=TransportError.ERASED, is_final=answer.is_final)
        return claims.seal(key, replace(claim, answer=empty))

    def _journal(self, key: str, stored: bytes) -> bytes | None:
        entries = self._sealed(bytes)
        entry = entries.open(key, stored)
        if entry is None or entry == journal.ERASED:
            return None
        holds = key.removeprefix("undo/") in self.calls or self.matcher.is_in_json(entry)
        return entries.seal(key, journal.ERASED) if holds else None

    def _stored_response(self, key: str, sealed: bytes) -> bytes | None:
        entries = self._sealed(Stored)
        stored = entries.open(key, sealed)
        assert stored
        values = {
            k: v for k, v in stored.values.items() if not self.matcher.is_value(type_of(k), v)
        }
        if len(values) == len(stored.values):
            return None
        return entries.seal(key, replace(stored, values=values))

    def _workspace(self, key: str, stored: bytes) -> bytes | None:
        """The gateway never opens an archive, so one that has the value is emptied whole."""
        if key.count("/") != 2:
            return None
        archives = self._sealed(bytes)
        text = _PADDING.sub(b"\n", archives.open(key, stored) or b"").decode(errors="replace")
        return archives.seal(key, b"") if self.matcher.is_in(text) else None

    def _open_call(self, _: str, stored: bytes) -> bytes | None:
        old = new = msgspec.msgpack.decode(stored, type=OpenCall)
        if self.matcher.is_user(old.user):
            new = replace(new, user=ERASED, user_key=None)
        if self.matcher.is_task(old.task):
            new = replace(new, task=ERASED)
        return None if new is old else msgspec.msgpack.encode(new)

    def _event(self, _: str, stored: bytes) -> bytes | None:
        delivery = msgspec.json.decode(stored, type=Delivery)
        data = delivery.event["data"]
        matcher = self.matcher
        tests = {"user": matcher.is_user, "task": matcher.is_task, "reason": matcher.is_in}
        if delivery.event["type"] == "tool.unregistered":
            tests["tool"] = matcher.is_in
        if not (names := [name for name, test in tests.items() if test(data.get(name))]):
            return None
        data |= dict.fromkeys(names, ERASED)
        return msgspec.json.encode(delivery)

    def _switch(self, _: str, stored: bytes) -> bytes | None:
        switch = msgspec.json.decode(stored, type=Switch)
        if switch.reason == ERASED or not self.matcher.is_in(switch.reason):
            return None
        return msgspec.json.encode(replace(switch, reason=ERASED))

    def _revocation(self, _: str, stored: bytes) -> bytes | None:
        """Its fingerprint stays, or the user's tokens would work again."""
        entry = msgspec.json.decode(stored, type=Revocation)
        if entry.kind not in ("user", "token") or not self.matcher.is_user(entry.subject):
            return None
        return msgspec.json.encode(replace(entry, subject=ERASED))

    async def _approval(self, key: str, stored: bytes) -> list[Change]:
        """Its arguments, request and result change only together with it."""
        approvals = self._sealed(Approval)
        approval = approvals.open(key, stored)
        assert approval
        arguments, results = self._sealed(HeldArguments), self._sealed(RunResult)
        held = await arguments.get(held_at := f"approval-arguments/{approval.id}")
        request = await self._sealed(HeldRequest).get(request_at := f"run-request/{approval.id}")
        result = await results.get(result_at := f"run-result/{approval.id}")
        if not await asyncio.to_thread(self._is_in_approval, approval, held, request, result):
            return []
        erased, until = self._erased(approval), approval.kept_until
        now = self.stores.clock.time()
        self.report.open_approvals += erased.state != approval.state and now < approval.expires_at
        changes = [
            arguments.put(held_at, HeldArguments(_NO_ARGUMENTS, _NO_ARGUMENTS, {}), until),
            Change.put(request_at, None),
        ]
        if result and erased.run:
            erased = replace(erased, run=replace(erased.run, code=Code.ERR724.name))
            changes.append(results.put(result_at, RunResult.of(result_erased(), 1), until))
        return [Change(key, stored, approvals.seal(key, erased), until), *changes]

    def _is_in_approval(
        self,
        approval: Approval,
        held: HeldArguments | None,
        request: HeldRequest | None,
        result: RunResult | None,
    ) -> bool:
        matcher, task, user, run = self.matcher, approval.task, approval.user, approval.run
        if self._is_user(user) or (task and matcher.is_task(task.label)):
            return True
        if held is None or held.exact == held.masked == _NO_ARGUMENTS:
            return False
        if approval.call_id in self.calls or (run and run.call_id in self.calls):
            return True
        owner = owner_of(approval.agent, user.key if user else None)
        day = scope_of_day(owner, datetime.fromtimestamp(approval.created_at, UTC))
        documents = [held.exact, request and request.body, result and result.body]
        documents.append(jsondata.encode([approval.rejection, held.values, held.restored]))
        return any(
            matcher.is_in_json(data) or matcher.has_placeholder(data, task.key if task else day)
            for data in (*documents, result and result.http)
            if data
        )

    def _is_user(self, user: User | None) -> bool:
        return bool(user and (self.matcher.is_user(user.label) or self.matcher.is_in(user.claims)))

    def _erased(self, approval: Approval) -> Approval:
        """Nobody may approve what they cannot see, and a rejected or spent one stays so."""
        run, task, user = approval.run, approval.task, approval.user
        if run and approval.is_queued:
            is_sent = approval.state == "spent"
            run = replace(run, outcome="unknown" if is_sent else "failed")
        if run:
            run = replace(run, token_refs=())  # They name the user, and the run has ended.
        if task and self.matcher.is_task(task.label):
            task = task._replace(label=ERASED)
        if user and self._is_user(user):
            # The key says whose it is, so that no other user's call can use it.
            user = User(ERASED, {}, user.key, ERASED)
        return replace(
            approval.expired("a value in it was erased"),
            run=run,
            task=task,
            user=user,
            origins=(),
            rejection=None,
        )
