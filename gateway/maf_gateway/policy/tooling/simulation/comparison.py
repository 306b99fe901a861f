"""Counts the calls that a candidate policy would decide otherwise than the record says."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from maf_gateway.audit.record import AuditRecord
from maf_gateway.call import APPROVED_RUN_API
from maf_gateway.errors import Code, Decision
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.simulation.simulator import (
    MALFORMED,
    Ruling,
    Simulator,
    cause_of,
    simulating,
)
from maf_gateway.state.revocations import REVOKED_REASON

# These refusals come from an operator or from the gateway's own state, under any policy.
_OF_THE_MOMENT = {Code.ERR704.name, Code.ERR733.name, Code.ERR765.name}
_OF_THE_MOMENT |= {"by an operator", "it no longer matches its pin", "sandboxes", "connections"}
_OF_THE_MOMENT |= {"token exchange refused", "token exchange failed", "the server refused the user"}
_OF_THE_MOMENT |= {"no token of the user's"}
# These turn on how calls overlapped, which the audit tells only roughly.
_OF_TIMING = {Code.ERR764.name, "concurrency"}


class Judged(NamedTuple):
    was: Decision
    now: Ruling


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
    """Repeats, malformed calls, and refusals that no policy would have changed."""
    newly_allowed: list[Group] = []
    newly_held: list[Group] = []
    newly_denied: list[Group] = []
    cannot_judge: list[Group] = []


async def compare(
    policy: Policy, records: AsyncIterable[AuditRecord], since: datetime | None
) -> Comparison:
    """Calls before `since` are not counted, and still tell what their tasks have done."""
    found, groups = Comparison(), dict[object, Group]()
    changes = {"allow": found.newly_allowed, "hold": found.newly_held, "deny": found.newly_denied}
    async for record, judged in rulings(policy, records):
        if since and record.time < since:
            continue
        if judged is None:
            found.left_out += 1
        elif (now := judged.now).sure and now.decision == judged.was:
            found.unchanged += 1
        else:
            to = record.tool or f"a message to {record.target}"
            alike = (judged.was, str(record.agent), to, now.cause)
            if (group := groups.get(key := (alike, now.decision, now.sure))) is None:
                group = groups[key] = Group(*alike, record.call_id)
                (changes[now.decision] if now.sure else found.cannot_judge).append(group)
            group.calls += 1
    for listed in (*changes.values(), found.cannot_judge):
        listed.sort(key=lambda group: -group.calls)
    return found


async def rulings(
    policy: Policy, records: AsyncIterable[AuditRecord]
) -> AsyncIterator[tuple[AuditRecord, Judged | None]]:
    asked = set[str]()
    async with simulating(policy) as (simulator, traffic):
        await traffic.load(records)
        for record in traffic.within(None):
            if record.kind != "action":
                yield record, await _judge(simulator, [*traffic.nested(record)], asked)
            elif record.decision != "deny" or _came_too_late(record):
                await simulator.act(record)


def _came_too_late(record: AuditRecord) -> bool:
    """The approval was decided already. Under another policy, it may still be pending."""
    return record.code == Code.ERR773.name and record.action in ("approve", "reject")


async def _judge(simulator: Simulator, parts: list[AuditRecord], asked: set[str]) -> Judged | None:
    """`parts` are a call's inner records, and then its own. None leaves the call out."""
    record, causes = parts[-1], {cause for part in parts for cause in (part.code, part.reason)}
    if record.agent is None or record.decision is None or causes & _OF_THE_MOMENT:
        return None
    if any(cause and cause.startswith(REVOKED_REASON) for cause in causes):
        return None
    if record.door == APPROVED_RUN_API and not await simulator.queued(record):
        return None
    approvals = {part.approval_id for part in parts if part.approval_id}
    approved = {part.approval_id for part in parts if part.approval_id and part.approvers}
    # A held call counts when it is first made. If it is still held, so does its approved run.
    asks_again = approvals & asked and not approved & simulator.approvals.keys()
    # One that waited for its approval, and then got the result of the gateway's run, is no repeat.
    is_replay = record.replay_of and not approved - asked
    is_repeat = asks_again or is_replay or (record.concerns and record.code)
    was = "hold" if approved - asked and record.decision == "allow" else record.decision
    asked |= approvals
    if is_repeat and record.key_fingerprint is msgspec.UNSET:
        return None
    now = await simulator.judge(record)
    if is_repeat or record.code in MALFORMED:
        return None
    if now.decision != was and _OF_TIMING & {*causes, now.code, now.cause}:
        now = now._replace(sure=False, cause="the timing of other calls")
    before = cause_of(next((part for part in parts if part.code), record))
    return Judged(was, now._replace(cause=now.cause or f"before: {before}"))
