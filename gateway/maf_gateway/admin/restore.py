"""Restores a state folder from a backup, or secures a PostgreSQL ledger that has been restored."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.keys import SECRET_FILE, Keyring, load_keyring
from maf_gateway.state import restored
from maf_gateway.stores import backup, sqlite_ledger, state_swap
from maf_gateway.stores.fingerprint_key import read_fingerprints
from maf_gateway.stores.ledger import Ledger
from maf_gateway.stores.opening import Locations, open_backend
from maf_gateway.stores.sqlite import lock_for_restore


@dataclass
class Report:
    backup_time: datetime | None = None
    carried_over: bool = False
    expired_approvals: Sequence[str] = ()
    replaced: Path | None = None
    """Where the files that were replaced are kept."""


async def restore_folder(
    file: Path, state: Path, agents_to_stop: Sequence[str], *, replace: bool, carry_over: bool
) -> Report | None:
    """None if it only finished a restore that had been interrupted."""
    try:
        with lock_for_restore(state):
            if state_swap.is_pending(state):
                state_swap.finish(state)
                return None
            if (state / sqlite_ledger.FILE).exists() and not replace:
                raise _would_replace(state, "a ledger")
            with state_swap.drafting(state) as draft:
                report = Report(backup.unpack(file, draft).time)
                keyring = _keyring(draft, state, replace)
                async with _ledger(Locations(draft), keyring, migrate=True) as ledger:
                    if carry_over and (state / sqlite_ledger.FILE).exists():
                        report.carried_over = await _carry_over(Locations(state), ledger, keyring)
                    await _secure(ledger, keyring, agents_to_stop, report)
            report.replaced = state_swap.finish(state)
    except OSError as error:
        raise SetupError(f"Cannot restore {file} to {state}: {error}.") from None
    return report


async def secure_postgres(
    at: Locations, replaced_url: str | None, agents_to_stop: Sequence[str]
) -> Report:
    keyring, report = load_keyring(at.state, create=False), Report()
    # Opening it to write would create the tables that a failed pg_restore has left out.
    async with _ledger(at, keyring, migrate=False) as ledger:
        await restored.require_no_gateway(ledger)
    async with _ledger(at, keyring, migrate=True) as ledger:
        if replaced_url:
            async with _ledger(Locations(at.state, postgres=replaced_url), keyring) as later:
                await restored.require_no_gateway(later)
                if not await restored.continues(later, ledger, keyring):
                    raise SetupError(
                        "--carry-over-from names a database that does not continue this backup. "
                        "Nothing was changed."
                    )
                await restored.carry_over(later, ledger, keyring)
            report.carried_over = True
        await _secure(ledger, keyring, agents_to_stop, report)
    return report


async def _secure(ledger: Ledger, keyring: Keyring, agents: Sequence[str], report: Report) -> None:
    report.expired_approvals = await restored.secure(
        ledger, keyring, agents, report.backup_time, carried_over=report.carried_over
    )


async def _carry_over(replaced: Locations, ledger: Ledger, keyring: Keyring) -> bool:
    async with AsyncExitStack() as stack:
        try:
            later = await stack.enter_async_context(_ledger(replaced, keyring))
        except (SetupError, Unavailable):
            return False  # It is destroyed, or has another secret.
        try:
            if not await restored.continues(later, ledger, keyring):
                return False
            await restored.carry_over(later, ledger, keyring)
        except Unavailable as error:
            raise SetupError(
                f"Cannot carry over from the ledger in {replaced.state}: {error}. Nothing was "
                "changed. To restore without it, pass --no-carry-over."
            ) from None
    return True


@asynccontextmanager
async def _ledger(
    at: Locations, keyring: Keyring, *, migrate: bool = False
) -> AsyncIterator[Ledger]:
    """Fails unless the secret is the ledger's."""
    ledger = Ledger(await open_backend(at, migrate=migrate), keyring)
    try:
        await read_fingerprints(ledger.backend, keyring)
        yield ledger
    finally:
        await ledger.close()


def _keyring(draft: Path, state: Path, replace: bool) -> Keyring:
    """The one that the gateway will have."""
    new, old = draft / SECRET_FILE, state / SECRET_FILE
    if new.exists() and old.exists():
        if new.read_bytes() == old.read_bytes():
            new.unlink()
        elif not replace:
            raise _would_replace(state, "another secret")
    try:
        return load_keyring(draft if new.exists() else state, create=False)
    except SetupError as error:
        raise SetupError(
            f"A restore needs the secret that the backup was made under. {error}"
        ) from None


def _would_replace(state: Path, what: str) -> SetupError:
    return SetupError(
        f"{state} already holds {what}. Choose another --state, or pass --replace, which keeps "
        "the old files in a subfolder."
    )
