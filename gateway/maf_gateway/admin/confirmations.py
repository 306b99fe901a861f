"""An orchestrator shows a user the held calls of a shared task, and passes on the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from maf_gateway.admin.approvals import ApprovalService, Note
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.state.approvals import no_such_approval
from maf_gateway.tokens import Operator, Role


class _Answer(Note, forbid_unknown_fields=True, kw_only=True):
    user: str
    """Who answered, so that an application cannot pass one person's answer off as another's."""


@dataclass(frozen=True)
class ConfirmationService:
    env: Environment

    async def held(self, call: Call, approval_id: str) -> dict[str, Any]:
        orchestrator = _as_orchestrator(self.env.tokens.operator(call.token))
        approval = (await self.env.approvals.require(approval_id)).approval
        if approval.user is None or approval.task != self.env.tasks.named(call.task_id or "", None):
            raise no_such_approval()
        for_user = replace(orchestrator, user_id=approval.user.id)
        return await ApprovalService(self.env).one(call.policy, for_user, approval_id)

    async def decide(self, call: Call, approval_id: str, *, approve: bool) -> Outcome:
        return await self.env.handler.handle(call, partial(self._decide, approval_id, approve))

    async def _decide(self, approval_id: str, approve: bool, call: Call) -> bytes:
        env, call.record.action = self.env, "approve" if approve else "reject"
        orchestrator = _as_orchestrator(env.handler.identify_operator(call, Role.ORCHESTRATOR))
        for_user = replace(orchestrator, user_id=(await call.body_as(_Answer)).user)
        found = await env.approvals.require(approval_id)
        if found.approval.task != env.tasks.named(call.task_id or "", None):
            raise no_such_approval()
        return await ApprovalService(env).decide_as(call, for_user, found, _Answer, approve=approve)


def _as_orchestrator(operator: Operator) -> Operator:
    """Being an admin is not enough, or an admin could confirm in any user's name."""
    if Role.ORCHESTRATOR not in operator.roles:
        raise Refusal(Code.ERR771, "This needs the role orchestrator.")
    return replace(operator, roles=frozenset(), confirms=True)
