"""Makes a ledger that has gone back in time safe to serve from.

Whatever it shows as still to be done may have been done since. Every step here can be repeated.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from maf_gateway.audit import feed
from maf_gateway.audit.record import now, own_action
from maf_gateway.claim import Claim
from maf_gateway.errors import SetupError
from maf_gateway.keys import Keyring, Unreadable
from maf_gateway.state import approved_runs, kill_switches
from maf_gateway.state.approvals import Approval
from maf_gateway.state.claims.open_calls import OPEN, OpenCalls
from maf_gateway.stores.fingerprint_key import read_fingerprints
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.stores.sealed import Sealed

_WARNING = "restore-warning"
_WARNED_FOR_S = 7 * 86400
_AT_ONCE = 100

# Each of these holds a call back, or tells a retry from a new write. None grants anything.
_CARRIED_OVER = (
    *("revocation/", "closed/", "switch/stopped/", "switch/disabled/", "switch/demoted/"),
    *("claim/", OPEN, "undone/", "impact/"),
    *("latest/", "asked/", "replayed/", "interrupted/", "uptime/"),
)


async def warning(ledger: Ledger) -> str | None:
    """After a restore, an approver must not let a call run a second time."""
    if (day := await ledger.get(_WARNING)) is None:
        return None
    return f"the ledger was restored on {day.decode()}, so check that it has not run yet"


async def require_no_gateway(ledger: Ledger) -> None:
    async for key, _ in ledger.scan(prefix := "heartbeat/"):
        if await ledger.is_running(key.removeprefix(prefix)):
            raise SetupError("A gateway is using the database. Stop every replica first.")


async def continues(later: Ledger, ledger: Ledger, keyring: Keyring) -> bool:
    """Whether `later` is what `ledger` went on to become."""
    keys = [await read_fingerprints(each.backend, keyring) for each in (later, ledger)]
    if keys[0].of("deployment") != keys[1].of("deployment"):
        return False
    try:
        await feed.read(later.backend, await feed.end(ledger.backend), 1)
    except feed.Gap as gap:
        return gap.reason == "pruned"
    return True


async def carry_over(later: Ledger, ledger: Ledger, keyring: Keyring) -> None:
    async def changes() -> AsyncIterator[Change]:
        open_calls = OpenCalls(ledger, keyring)
        async for key, _ in ledger.scan(OPEN):
            listed = await open_calls.get(key.removeprefix(OPEN))
            if listed and await later.get(listed.claim) and not await later.get(key):
                yield Change.put(key, None)  # Its outcome has become known.
        for prefix in _CARRIED_OVER:
            async for key, value in later.scan(prefix):
                yield Change.put(key, value, await later.backend.expiry(key))

    await _commit(ledger, changes())


async def secure(
    ledger: Ledger,
    keyring: Keyring,
    agents_to_stop: Iterable[str],
    backup_time: datetime | None,
    *,
    carried_over: bool,
) -> list[str]:
    """Ends all that the ledger still allows, and audits that. Returns the approvals that ended."""
    ended: list[str] = []
    await _commit(ledger, _ending_approvals(ledger, keyring, ended))
    await _commit(ledger, _unapproving_skills(ledger, keyring))
    stopped, reason = list(agents_to_stop), "the ledger was restored from a backup"
    record = own_action("", "restore_backup", alert=True, reason=reason)
    record.arguments = {"backup_time": backup_time, "carried_over": carried_over}
    record.result = {"expired_approvals": ended, "stopped_agents": stopped}
    changes = [
        await feed.starting_timeline(ledger.backend),
        Change.put(_WARNING, f"{now():%Y-%m-%d}".encode(), time.time() + _WARNED_FOR_S),
        *(kill_switches.setting("stopped", name, "gateway", reason) for name in stopped),
    ]
    await ledger.commit(record.stored(), changes)
    return ended


async def _ending_approvals(
    ledger: Ledger, keyring: Keyring, ended: list[str]
) -> AsyncIterator[Change]:
    approvals = Sealed(ledger, keyring, Approval)
    async for key, sealed in ledger.scan("approval/"):
        try:
            approval = approvals.open(key, sealed)
        except Unreadable:
            # Listing its secret again would revive it.
            yield Change.put(key, None)
            continue
        assert approval
        is_open, run = approval.state in ("pending", "approved"), approval.run
        if is_open or approval.is_queued:
            run = replace(run, outcome="unknown") if run and approval.is_queued else run
            over = replace(approval.expired("the ledger was restored from a backup"), run=run)
            ended.append(approval.id)
            yield approvals.put(key, over, over.kept_until)
    async for key, _ in ledger.scan(approved_runs.QUEUE):
        yield Change.put(key, None)


async def _unapproving_skills(ledger: Ledger, keyring: Keyring) -> AsyncIterator[Change]:
    """An unfinished skill resumes on its first approval, unless its definition has changed."""
    claims = Sealed(ledger, keyring, Claim)
    async for key, sealed in ledger.scan("claim/"):
        claim = None
        with suppress(Unreadable):
            claim = claims.open(key, sealed)
        if claim and claim.state in ("running", "paused"):
            changed = claims.seal(key, replace(claim, definition=""))
            yield Change.put(key, changed, await ledger.backend.expiry(key))


async def _commit(ledger: Ledger, changes: AsyncIterator[Change]) -> None:
    batch: list[Change] = []
    async for change in changes:
        batch.append(change)
        if len(batch) == _AT_ONCE:
            await ledger.commit(None, batch)
            batch = []
    await ledger.commit(None, batch)
