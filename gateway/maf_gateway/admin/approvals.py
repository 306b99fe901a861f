"""Approvals as people see and decide them, and as an agent polls or withdraws its own."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, replace

from maf_gateway import bodies, jsondata
from maf_gateway.admin import deciders
from maf_gateway.admin.approval_queue import waiting_for
from maf_gateway.call import Call, Outcome
from maf_gateway.checks.authenticate import authenticate
from maf_gateway.checks.kill_switch import agent_enabled
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.keys import Unreadable
from maf_gateway.policy.model import CLEARED_FOR_PII, Policy
from maf_gateway.principal import owner_of
from maf_gateway.state import approved_runs
from maf_gateway.state.approvals import (
    Approval,
    Found,
    Run,
    created_at,
    no_such_approval,
    unreadable_approval,
)
from maf_gateway.tokens import READERS, Operator, Role
from maf_gateway.webhooks import outbox
from maf_pii.encodings import base64_text
from maf_pii.restore.search import strings_in

_SEALED_FIELDS = (
    *("agent", "level", "task", "tool", "arguments", "sent_as", "impact", "impact_so_far"),
    *("threshold", "rule", "call_id", "approvals_required", "rejected_by", "expires_at"),
    *("after_approval", "run", "user", "cannot_approve"),
)


class Note(msgspec.Struct, forbid_unknown_fields=True):
    reason: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


@dataclass(frozen=True)
class ApprovalService:
    env: Environment

    async def pending(
        self, policy: Policy, operator: Operator, after: str, limit: int
    ) -> list[dict[str, Any]]:
        found = await waiting_for(self.env, policy, operator, after, limit)
        return [await self.shown(policy, operator, one.id, one.entry) for one in found]

    async def one(self, policy: Policy, operator: Operator, approval_id: str) -> dict[str, Any]:
        return await self.shown(
            policy, operator, approval_id, await self.entry(policy, operator, approval_id)
        )

    async def entry(
        self, policy: Policy, operator: Operator, approval_id: str
    ) -> Approval | Unreadable:
        entry = (await self.env.approvals.many([approval_id])).get(approval_id)
        if isinstance(entry, Unreadable) and operator.may(*READERS):
            return entry
        if not isinstance(entry, Approval) or not deciders.may_see(policy, operator, entry):
            raise no_such_approval()
        return entry

    async def for_agent(self, call: Call, approval_id: str) -> dict[str, Any]:
        """Its `error`, if it has one, is a `Refusal`."""
        env = self.env
        call.open_record()
        approval = (await self._own(call, approval_id)).approval
        if call.wait_s:
            await env.approvals.wait(call, approval_id, lambda: env.handler.draining, for_run=True)
            call.policy = env.policy()
            approval = (await self._own(call, approval_id)).approval
        status = await env.approvals.status(call.policy, approval)
        shown = {
            "id": approval.id,
            "status": status,
            "token": self._token(approval) if status == "approved" else None,
            "reason": approval.rejection,
            "expires_at": _moment(approval.expires_at),
        }
        return shown | await self._run_for_agent(call, approval.id, approval.run)

    async def withdraw(self, call: Call, approval_id: str) -> Outcome:
        return await self.env.handler.handle(call, partial(self._withdraw, approval_id))

    async def _withdraw(self, approval_id: str, call: Call) -> bytes:
        env, call.record.action = self.env, "withdraw"
        while True:
            found = await self._own(call, approval_id)
            approval = found.approval
            _record_concerning(call, approval)
            status = await env.approvals.status(call.policy, approval)
            if status == "withdrawn":
                break
            if status != "pending":
                raise Refusal(Code.ERR773, f"This approval is {status}, so it is too late.")
            changes = [env.approvals.changing(found, replace(approval, state="withdrawn"))]
            changes += outbox.announcing(call.policy, "approval.withdrawn", **approval.subject)
            if await env.handler.commit_action(call, changes):
                env.metrics.approvals.labels("withdrawn").inc()
                break
        return jsondata.encode({"id": approval.id, "status": "withdrawn"})

    async def _own(self, call: Call, approval_id: str) -> Found:
        await authenticate(call, self.env)
        await agent_enabled(call, self.env)
        found = await self.env.approvals.require(approval_id)
        approval = found.approval
        in_shared_task = any(task and task.shared for task in (approval.task, call.task))
        owner = owner_of(approval.agent, approval.user.key if approval.user else None)
        if owner != call.owner or (in_shared_task and approval.task != call.task):
            raise no_such_approval()
        return found

    async def _run_for_agent(self, call: Call, approval_id: str, run: Run | None) -> dict[str, Any]:
        if run is None:
            return {}
        shown: dict[str, Any] = {"run": _run_shown(run), "result": None, "error": None}
        stored = await self.env.approved_runs.result(approval_id) if run.call_id else None
        if stored is None:
            return shown
        # What the tool said is masked for the agent as it was then, and it may since have less.
        agent = call.agent
        may_read = run.tool in agent.grants and agent.level >= min(stored.level, CLEARED_FOR_PII)
        if run.code:
            error = shown["error"] = stored.as_refusal(Code[run.code])
            if not may_read:
                error.members.pop("tool_body", None)
                error.members.pop("http", None)
        elif may_read:
            shown["result"] = msgspec.Raw(stored.body)
            if stored.http:
                shown["http"] = msgspec.Raw(stored.http)
        return shown

    async def decide(self, call: Call, approval_id: str, *, approve: bool) -> Outcome:
        return await self.env.handler.handle(call, partial(self._decide, approval_id, approve))

    async def _decide(self, approval_id: str, approve: bool, call: Call) -> bytes:
        call.record.action = "approve" if approve else "reject"
        operator = self.env.handler.identify_operator(call, Role.APPROVER, or_confirms=True)
        found = await self.env.approvals.require(approval_id)
        return await self.decide_as(call, operator, found, Note, approve=approve)

    async def decide_as(
        self, call: Call, operator: Operator, found: Found, note: type[Note], *, approve: bool
    ) -> bytes:
        record, policy, approval = call.record, call.policy, found.approval
        _record_concerning(call, approval)
        if not deciders.may_decide(policy, operator, approval):
            if not operator.may(*READERS):
                raise no_such_approval()
            operator.require(Role.APPROVER)
            raise Refusal(Code.ERR771, "The policy names other people to decide for this tool.")
        name = deciders.recorded_name(policy, operator, approval)
        try:
            held = await self.env.approvals.arguments(approval)
        except Unreadable as error:
            # Nobody may approve what they cannot see, and a rejection's reason cannot be masked.
            if approve or (await call.body_as(note)).reason:
                raise unreadable_approval(error) from None
        if reason := (await call.body_as(note)).reason:
            level = (
                min(agent.level, approval.level)
                if (agent := policy.agents.get(approval.agent))
                else 1
            )
            reason = await self.env.inspector.mask_note(call, reason, held.values, level)

        while True:
            status = await self.env.approvals.status(policy, found.approval)
            # Until it is used, an approval can be revoked.
            if status != "pending" and (approve or status != "approved"):
                raise Refusal(Code.ERR773, f"This approval is {status}.")
            if approve:
                decided = _approved(policy, operator, name, found.approval, self.env.clock.time())
            else:
                decided = _rejected(name, found.approval, reason)
            record.approvers = list(decided.approved_by) or None
            changes = [self.env.approvals.changing(found, decided)]
            if approve and decided.is_queued:
                entry = approved_runs.QueueEntry(decided.id, decided.kept_until)
                changes.append(approved_runs.scheduling(entry, self.env.clock.time()))
            if decided.state != "pending":
                said = {"approval_id": approval.id, "status": decided.state, "by": name}
                changes += outbox.announcing(policy, "approval.decided", tool=approval.tool, **said)
            if await self.env.handler.commit_action(call, changes):
                break
            found = await self.env.approvals.require(approval.id)

        if decided.state != "pending":
            self.env.metrics.approvals.labels(decided.state).inc()
        token = self._token(decided) if decided.state == "approved" else None
        reply = {"id": decided.id, "status": decided.state, "approved_by": decided.approved_by}
        return jsondata.encode(reply | {"token": token})

    def _token(self, approval: Approval) -> str:
        # A JWT counts whole seconds, and the ledger's expiry is authoritative.
        seconds = approval.expires_at - self.env.clock.time() + 1
        return self.env.tokens.for_approval(approval.id, approval.binding, seconds)

    async def shown(
        self, policy: Policy, operator: Operator, approval_id: str, approval: Approval | Unreadable
    ) -> dict[str, Any]:
        if isinstance(approval, Unreadable):
            return _unreadable(approval_id, approval)
        try:
            held = await self.env.approvals.arguments(approval)
        except Unreadable as error:
            return _unreadable(approval.id, error)
        tool = policy.tools.get(approval.tool)
        exact = deciders.may_decide(policy, operator, approval)
        barred = deciders.why_not_approve(policy, operator, approval) if exact else None
        # An end user who knew the threshold could keep just under it.
        threshold = tool.spec.approval_threshold if tool and operator.may(*READERS) else None
        arguments = held.exact if exact else held.masked
        restored = held.restored if exact else [replace(v, value=None) for v in held.restored]
        return {
            "id": approval.id,
            "status": await self.env.approvals.status(policy, approval),
            "agent": approval.agent,
            "level": approval.level,
            "user": approval.user and (approval.user.id if exact else approval.user.label),
            "task": approval.task.label if approval.task else None,
            "tool": approval.tool,
            "arguments": msgspec.Raw(arguments),
            "decoded": await bodies.work_on(len(arguments), _decoded, arguments),
            "restored": list(map(asdict, restored)),
            # A field's name is the agent's text, and may be personal.
            "placeholders": [
                {"field": one.field if exact else None, "placeholder": one.placeholder}
                for one in held.placeholders
            ],
            "masked": not exact,
            "sent_as": approval.sent_as,
            "impact": approval.impact,
            "impact_so_far": approval.impact_so_far,
            "threshold": threshold,
            "reason": approval.reason,
            "rule": approval.rule,
            "held_by": list(map(asdict, approval.held_by)),
            "origins": list(map(asdict, approval.origins)),
            "call_id": approval.call_id,
            "approvals_required": tool.spec.approvals_required if tool else None,
            "approved_by": approval.approved_by,
            "cannot_approve": barred.detail if barred else None,
            "rejected_by": approval.rejected_by,
            "after_approval": "run" if approval.run else "wait",
            "run": approval.run and _run_shown(approval.run),
            "created_at": _moment(approval.created_at),
            "expires_at": _moment(approval.expires_at),
        }


def _record_concerning(call: Call, approval: Approval) -> None:
    record = call.record
    record.approval_id, record.agent, record.tool = approval.id, approval.agent, approval.tool
    record.concerns = approval.call_id
    call.act_as(call.principal._replace(task=approval.task, user=approval.user))


def _run_shown(run: Run) -> dict[str, str | None]:
    return {"tool": run.tool, "outcome": run.outcome, "code": run.code, "call_id": run.call_id}


def _decoded(arguments: bytes) -> list[dict[str, str]]:
    """Nobody can judge base64 by eye."""
    return [
        {"field": field, "text": decoded.text}
        for field, text in strings_in(jsondata.decode(arguments))
        if len(text) >= base64_text.MIN_LENGTH and (decoded := base64_text.decode(text))
    ]


def _unreadable(approval_id: str, error: Unreadable) -> dict[str, Any]:
    """With every field of a readable one, for clients that expect them."""
    return {
        "id": approval_id,
        "status": "unreadable",
        **dict.fromkeys(_SEALED_FIELDS),
        "masked": True,
        "reason": str(error),
        **{name: [] for name in ("decoded", "restored", "placeholders", "origins", "held_by")},
        "approved_by": [],
        "created_at": _moment(created_at(approval_id)),
    }


def _approved(
    policy: Policy, operator: Operator, name: str, approval: Approval, now: float
) -> Approval:
    if refusal := deciders.why_not_approve(policy, operator, approval):
        raise refusal
    aliases = (*approval.approver_aliases, *deciders.aliases(policy, operator, approval))
    approval = replace(
        approval, approved_by=(*approval.approved_by, name), approver_aliases=aliases
    )
    if len(approval.approved_by) < policy.tools[approval.tool].spec.approvals_required:
        return approval
    expires_at = min(now + policy.approvals.token_ttl_s, approval.kept_until)
    run = approval.run and replace(approval.run, outcome="queued")
    return replace(approval, state="approved", expires_at=expires_at, run=run)


def _rejected(name: str, approval: Approval, reason: str | None) -> Approval:
    return replace(approval, state="rejected", rejected_by=name, rejection=reason)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
