"""The calls that wait for a person, and deciding them."""

from __future__ import annotations

from typing import Any

from yarl import URL

from maf_gateway.api.console.visit import ROOT, Page, Visit, result_of
from maf_gateway.errors import Code, Refusal

PAGE = 20


async def queue(visit: Visit) -> Page:
    pending = await _pending(visit)
    return Page("approvals", {"approvals": pending[:PAGE], "more": len(pending) > PAGE})


async def news(visit: Visit) -> Page:
    """For an open page: how the approvals that it shows stand now, and those that it lacks."""
    shown = visit.asked("shown").split()
    if len(shown) > PAGE:
        raise Refusal(Code.ERR721, f"'shown' takes up to {PAGE} ids.")
    pending = {approval["id"]: approval for approval in await _pending(visit)}
    states = {name: pending.pop(name, None) or await _if_kept(visit, name) for name in shown}
    room = PAGE - sum(bool(state and state["status"] == "pending") for state in states.values())
    new = list(pending.values())
    return Page("news", {"states": states, "approvals": new[:room], "more": len(new) > room})


async def one(visit: Visit) -> Page:
    return Page("approval", {"approval": await _one(visit, visit.request.match_info["id"])})


async def decide(visit: Visit) -> URL:
    named = visit.request.match_info
    call, approve = visit.call(reason=visit.reason), named["verb"] == "approve"
    decided = await result_of(visit.gateway.approvals.decide(call, named["id"], approve=approve))
    return URL(ROOT) / "approvals" / str(decided["id"])


async def _pending(visit: Visit) -> list[dict[str, Any]]:
    operator, after = visit.session.operator, visit.asked("after")
    return await visit.gateway.approvals.pending(visit.policy, operator, after, PAGE + 1)


async def _one(visit: Visit, approval_id: str) -> dict[str, Any]:
    return await visit.gateway.approvals.one(visit.policy, visit.session.operator, approval_id)


async def _if_kept(visit: Visit, approval_id: str) -> dict[str, Any] | None:
    try:
        return await _one(visit, approval_id)
    except Refusal:
        return None
