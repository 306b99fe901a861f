"""Counts the calls that a candidate policy would decide otherwise than the record says."""

from __future__ import annotations

from collections.abc import AsyncIterable
from datetime import datetime

import msgspec

from maf_gateway.audit.record import AuditRecord
from maf_gateway.errors import Decision
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.simulation.judge import Judge

_BY_POLICY: dict[str | None, Decision] = {
    **dict.fromkeys((None, "ERR724", "ERR734", "ERR761", "ERR762", "ERR763"), "allow"),
    **dict.fromkeys(("ERR751", "ERR752", "ERR754"), "hold"),
    **dict.fromkeys(("ERR701", "ERR702", "ERR703", "ERR711", "ERR713", "ERR722"), "deny"),
}
_GATEWAYS_OWN = ("snapshot", "rollback")


class Group(msgspec.Struct):
    """Calls that are alike, and the first of them."""

    was: Decision
    agent: str
    to: str
    cause: str
    call_id: str
    calls: int = 0


class Comparison(msgspec.Struct):
    unchanged: int = 0
    left_out: int = 0
    """Repeats, and refusals that depend on the gateway's state at the time."""
    newly_allowed: list[Group] = []
    newly_held: list[Group] = []
    newly_denied: list[Group] = []
    cannot_judge: list[Group] = []


async def compare(
    policy: Policy, traffic: AsyncIterable[AuditRecord], since: datetime | None
) -> Comparison:
    """Calls before `since` are not counted, and still tell what their tasks have done."""
    judge, found = Judge(policy), Comparison()
    changes = {"allow": found.newly_allowed, "hold": found.newly_held, "deny": found.newly_denied}
    groups: dict[object, Group] = {}
    held: dict[str, Decision] = {}
    async for record in traffic:
        if record.kind == "action":
            judge.note_action(record)
        if record.kind not in ("call", "message") or record.door in _GATEWAYS_OWN:
            continue
        counts = since is None or record.time >= since
        if (was := _decided(record)) is None or record.replay_of or record.approval_id in held:
            found.left_out += counts
            if record.code is None and held.get(record.approval_id or "") != "deny":
                judge.note_run(record)
            continue
        now = judge.decide(record)
        if record.approval_id:
            held[record.approval_id] = now.decision if now.sure else "hold"
        if record.code is None and (now.decision != "deny" or not now.sure):
            judge.note_run(record)
        if now.sure and now.decision == was:
            found.unchanged += counts
        elif counts:
            to = record.tool or f"a message to {record.target}"
            alike = (was, str(record.agent), to, now.cause or _cause(record))
            if (group := groups.get((alike, now))) is None:
                group = groups[alike, now] = Group(*alike, record.call_id)
                (changes[now.decision] if now.sure else found.cannot_judge).append(group)
            group.calls += 1
    for listed in (*changes.values(), found.cannot_judge):
        listed.sort(key=lambda group: -group.calls)
    return found


def _decided(record: AuditRecord) -> Decision | None:
    """What policy made of the call then. None where something else had the last word."""
    reason = record.reason or ""
    if record.agent is None or (record.code in ("ERR713", "ERR734") and not _is_own(record)):
        return None
    decision = "allow" if reason.startswith("step ") else _BY_POLICY.get(record.code)
    return "hold" if decision == "allow" and record.approvers else decision


def _is_own(record: AuditRecord) -> bool:
    """False for an operator's switch, and for a repeat of a call whose outcome is unknown."""
    return record.reason is None if record.code == "ERR713" else not record.concerns


def _cause(record: AuditRecord) -> str:
    before = f"the rule '{record.rule}'" if record.rule else record.reason or record.code
    return f"before: {before or 'an approval'}"
