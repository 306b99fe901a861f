"""An approval with all that a person needs to decide it, or to see what became of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from maf_gateway.admin import deciders
from maf_gateway.admin.approval_queue import Waiting, waiting_for
from maf_gateway.admin.approval_states import ApprovalState, story_of
from maf_gateway.admin.approvals import ApprovalService
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal
from maf_gateway.keys import Unreadable
from maf_gateway.policy.model import Policy
from maf_gateway.state.approvals import Approval
from maf_gateway.tokens import READERS, Operator

_UNREADABLE = ApprovalState("failed", "Unreadable", "")
_GONE = ApprovalState("plain", "Gone", "It is no longer kept, or no longer yours to see.")


@dataclass(frozen=True)
class ApprovalCards:
    env: Environment
    policy: Policy
    operator: Operator

    async def waiting(self) -> list[Waiting]:
        found = await waiting_for(self.env, self.policy, self.operator)
        return sorted(found, key=lambda one: one.place)

    async def card(self, approval_id: str) -> dict[str, Any]:
        service = ApprovalService(self.env)
        entry = await service.entry(self.policy, self.operator, approval_id)
        shown = await service.shown(self.policy, self.operator, approval_id, entry)
        if isinstance(entry, Unreadable) or shown["status"] == "unreadable":
            return shown | await self._live(approval_id, None, _UNREADABLE)
        tool, earlier = self.policy.tools.get(entry.tool), None
        before = (await self.env.approvals.many([entry.follows or ""])).get(entry.follows or "")
        if isinstance(before, Approval):
            earlier = before.id, (await story_of(self.env, self.policy, before)).state
        # A rule's description may tell an end user how to get around it.
        described = {rule.name: rule.spec.description for rule in self.policy.rules}
        described |= {check.spec.name: check.spec.description for check in self.policy.checks}
        return (
            shown
            | await self._live(approval_id, entry, _GONE)
            | {
                "description": tool.spec.description if tool else "",
                "rule_descriptions": described if self.operator.may(*READERS) else {},
                "earlier": earlier,
                "task_shared": bool(entry.task and entry.task.shared),
                "user_label": entry.user and entry.user.label,
            }
        )

    async def live(self, approval_id: str) -> dict[str, Any]:
        """The part of a card that can change while it is on a screen."""
        try:
            entry = await ApprovalService(self.env).entry(self.policy, self.operator, approval_id)
        except Refusal:
            return await self._live(approval_id, None, _GONE)
        return await self._live(
            approval_id, None if isinstance(entry, Unreadable) else entry, _UNREADABLE
        )

    async def _live(
        self, approval_id: str, approval: Approval | None, otherwise: ApprovalState
    ) -> dict[str, Any]:
        live: dict[str, Any] = {
            "id": approval_id,
            "state": otherwise,
            "notes": [],
            "status": "unreadable",
        }
        live |= dict.fromkeys(("is_stopped", "may_approve", "may_reject", "has_approved"), False)
        if approval is None:
            return live
        policy, operator = self.policy, self.operator
        story = await story_of(self.env, policy, approval)
        decides = deciders.may_decide(policy, operator, approval)
        is_open = decides and story.status == "pending"
        own = deciders.aliases(policy, operator, approval)
        return (
            live
            | story._asdict()
            | {
                "subject": f"{approval.agent}'s call of {approval.tool}",
                "is_stopped": self.env.kill_switches.get("stopped", approval.agent) is not None,
                "may_approve": is_open and not deciders.why_not_approve(policy, operator, approval),
                "may_reject": is_open,
                "has_approved": not own.isdisjoint(approval.approver_aliases),
            }
        )
